package scratchnode

import "strconv"

// CrowdedPod makes a pod with ten mounts: four volumes in memory, a CSI volume, two others and three subPaths.
func (n *Node) CrowdedPod() string {
	n.t.Helper()
	pod := n.Pod()
	for _, plugin := range []string{"projected", "secret", "downward-api", "empty-dir"} {
		n.Write("content", n.Tmpfs(n.PodVolume(pod, plugin, "memory")), "file")
	}
	source := n.Tmpfs(n.CSIVolume(pod, "pv"+strconv.Itoa(n.next())))
	n.Bind(n.Mkdir(source, "share"), n.PodVolume(pod, "nfs", "share"))
	n.Bind(n.Mkdir(source, "disk"), n.PodVolume(pod, "local-volume", "disk"))
	for i := range 3 {
		n.Bind(n.Mkdir(source, "logs"), pod, "volume-subpaths/share/app", strconv.Itoa(i))
	}
	n.Write("127.0.0.1\tlocalhost\n", pod, "etc-hosts")
	return pod
}
