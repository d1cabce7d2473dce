//go:build linux

package main

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/test/kubelets"
)

type fault struct {
	name     string
	variants []scratchnode.Variant
	build    func(*scratchnode.Node, kubelets.Kubelet) scene
}

// scene is a fault that has been built.
type scene struct {
	pod    string
	act    func() error
	mustGo []string
	// mustStay is a directory whose files must survive.
	mustStay string
	// mustWork is a path in a running container that has to answer.
	mustWork string
	// state, if set, receives what the code said of the volume before it was removed.
	state *reconstruct.State
}

func (s scene) findings() []string {
	if s.state == nil {
		return nil
	}
	return []string{string(*s.state)}
}

var demonstrations = []fault{
	{name: "dead FUSE mount in an emptyDir", build: deadFUSE},
	{name: "two mounts on a subPath", build: stackedSubpath},
	{name: "CSI volume unmounted by a reboot", build: afterReboot},
	{name: "secret hidden by an over-mount", build: hiddenSecret, variants: []scratchnode.Variant{scratchnode.PrivateRoot}},
	{name: "block volume's map file vanished", build: vanishedMap},
	{name: "host directory bound in an emptyDir", build: boundHostDirectory},
	{name: "running pod's FUSE daemon restarted", build: restartedDaemon},
}

func emptyDirScene(node *scratchnode.Node, k kubelets.Kubelet) (scene, string) {
	dir := node.EmptyDir()
	return scene{pod: filepath.Join(dir, "../../.."), act: func() error { return k.TearDownEmptyDir(dir) }, mustGo: []string{dir}}, dir
}

func deadFUSE(node *scratchnode.Node, k kubelets.Kubelet) scene {
	s, dir := emptyDirScene(node, k)
	node.DeadFUSE(dir, "bucket")
	return s
}

func hiddenSecret(node *scratchnode.Node, k kubelets.Kubelet) scene {
	s, dir := emptyDirScene(node, k)
	node.Write("secret", node.Tmpfs(dir), "token")
	node.HideMounts()
	return s
}

func boundHostDirectory(node *scratchnode.Node, k kubelets.Kubelet) scene {
	s, dir := emptyDirScene(node, k)
	s.mustStay = node.HostDir("db.sqlite", "db.sqlite-wal", "backups/monday")
	node.Bind(s.mustStay, dir, "data")
	return s
}

func stackedSubpath(node *scratchnode.Node, k kubelets.Kubelet) scene {
	pod := node.Pod()
	volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "sub/table")
	target, err := k.PrepareSubpath(pod, volume, "sub")
	node.Must(err)
	node.Bind(filepath.Join(volume, "sub"), target)
	return scene{pod: pod, act: func() error { return k.Subpaths.CleanSubPaths(pod, "data") }, mustGo: []string{target}, mustStay: volume}
}

func vanishedMap(node *scratchnode.Node, k kubelets.Kubelet) scene {
	pod := node.Pod()
	block := kubelets.NewBlockVolume(node.Root, pod)
	node.Must(k.MapBlock(block, node.Device(1)))
	node.Must(unix.Unmount(block.MapFile(), unix.MNT_DETACH))
	node.Must(os.Remove(block.MapFile()))
	return scene{pod: pod, act: func() error { return k.UnmapBlock(block) }, mustGo: []string{block.MapFile(), filepath.Join(block.PodDir, "pv")}}
}

// afterReboot leaves a deleted pod's CSI volume with its metadata, and without its mount.
func afterReboot(node *scratchnode.Node, k kubelets.Kubelet) scene {
	pod := node.Pod()
	node.Write(`{"driverName":"disk.csi.example.com","specVolID":"pv","volumeHandle":"vol-1","volumeLifecycleMode":"Persistent"}`,
		pod, "volumes", "kubernetes.io~csi", "pv", "vol_data.json")
	s := scene{pod: pod, mustGo: []string{pod}, state: new(reconstruct.State)}
	if k.Name != kubelets.Unstick().Name {
		return s
	}
	s.act = func() error {
		ctx := context.Background()
		scanned, err := reconstruct.Scan(ctx, node.Root)
		if err != nil {
			return err
		}
		for _, p := range scanned.Pods {
			for _, volume := range p.Volumes {
				*s.state = volume.State
			}
		}
		return scanned.PlanRemoval([]types.UID{types.UID(filepath.Base(pod))}).Apply(ctx)
	}
	return s
}
