package cases

import "github.com/unstick/unstick/test/node/cluster"

func (p *pod) commonVolumes() *pod {
	return p.emptyDir().memory().secret().configMap().downwardAPI().projected().
		hostPath("host").local().nfs(cluster.NFSServer)
}

func healthy(t *trial) error       { return t.newPod().commonVolumes().start() }
func everything(t *trial) error    { return t.newPod().commonVolumes().csi().csiBlock().start() }
func stateful(t *trial) error      { return t.newPod().emptyDir().secret().csi().csiBlock().start() }
func csiFileSystem(t *trial) error { return t.newPod().csi().start() }
func csiBlock(t *trial) error      { return t.newPod().csiBlock().start() }
func csiShared(t *trial) error     { return t.newPod().csiOf(neighbourCase).start() }

// hiddenMounts has two tmpfs mounts and a subPath for its round to hide.
func hiddenMounts(t *trial) error { return t.newPod().secret().memory().configMap().start() }
