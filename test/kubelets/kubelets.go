//go:build linux

// Package kubelets puts the volume code of a stock kubelet and of one built with unstick behind one type,
// so that the demo, the benchmark and the tests make the same calls on both.
package kubelets

import (
	"context"
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/volume"
	stockemptydir "k8s.io/kubernetes/pkg/volume/emptydir"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	stocksubpath "k8s.io/kubernetes/pkg/volume/util/subpath"
	stockhandler "k8s.io/kubernetes/pkg/volume/util/volumepathhandler"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
	"github.com/unstick/unstick/volumepathhandler"
)

// Kubelet is one implementation of the volume code.
type Kubelet struct {
	Name              string
	Mounter           mount.Interface
	Subpaths          stocksubpath.Interface
	Blocks            stockhandler.BlockVolumePathHandler
	CleanupMountPoint func(path string, mounter mount.Interface, extensive bool) error
	TearDownEmptyDir  func(dir string) error
}

// Stock returns the code of k8s.io/kubernetes.
func Stock() Kubelet {
	mounter := mount.NewWithoutSystemd("")
	return Kubelet{
		Name: "stock", Mounter: mounter, Subpaths: stocksubpath.New(mounter), Blocks: stockhandler.NewBlockVolumePathHandler(),
		CleanupMountPoint: mount.CleanupMountPoint,
		TearDownEmptyDir:  func(dir string) error { return stockTearDown(dir, mounter) },
	}
}

// Unstick returns ours.
func Unstick() Kubelet {
	mounter := mountutil.NewWithoutSystemd("")
	return Kubelet{
		Name: "unstick", Mounter: mounter, Subpaths: subpaths{subpath.New(mounter)}, Blocks: volumepathhandler.NewBlockVolumePathHandler(),
		CleanupMountPoint: mountutil.CleanupMountPoint,
		TearDownEmptyDir: func(dir string) error {
			return emptydir.TearDown(context.Background(), dir, emptydir.WithMounter(mounter))
		},
	}
}

type subpaths struct{ subpath.Interface }

func (s subpaths) PrepareSafeSubpath(sub stocksubpath.Subpath) (string, func(), error) {
	return s.Interface.PrepareSafeSubpath(subpath.Subpath(sub))
}

// PrepareSubpath prepares a subPath of a volume for the pod's container "app".
func (k Kubelet) PrepareSubpath(podDir, volumePath, name string) (string, error) {
	target, _, err := k.Subpaths.PrepareSafeSubpath(stocksubpath.Subpath{
		Path: filepath.Join(volumePath, name), VolumeName: filepath.Base(volumePath), VolumePath: volumePath, PodDir: podDir, ContainerName: "app",
	})
	return target, err
}

// BlockVolume is the directories of one pod's block volume.
type BlockVolume struct {
	MapDir, PodDir string
	UID            types.UID
}

// NewBlockVolume lays out a CSI block volume for the pod.
func NewBlockVolume(root, podDir string) BlockVolume {
	return BlockVolume{
		MapDir: filepath.Join(root, "plugins", "kubernetes.io", "csi", "volumeDevices", "pv", "dev"),
		PodDir: filepath.Join(podDir, "volumeDevices", "kubernetes.io~csi"),
		UID:    types.UID(filepath.Base(podDir)),
	}
}

// MapFile is the bind of the device's node that the loop device holds.
func (b BlockVolume) MapFile() string { return filepath.Join(b.MapDir, string(b.UID)) }

// MapBlock maps a device and attaches its loop, by the kubelet's own sequence of calls.
func (k Kubelet) MapBlock(b BlockVolume, device string) error {
	return volumeutil.MapBlockVolume(k.Blocks, device, b.MapDir, b.PodDir, "pv", b.UID)
}

// UnmapBlock undoes MapBlock.
func (k Kubelet) UnmapBlock(b BlockVolume) error {
	return volumeutil.UnmapBlockVolume(k.Blocks, b.MapDir, b.PodDir, "pv", b.UID)
}

// host gives the stock emptyDir plugin the little that its teardown asks of a kubelet.
type host struct {
	volume.VolumeHost
	dir     string
	mounter mount.Interface
}

func (h host) GetMounter() mount.Interface                      { return h.mounter }
func (h host) GetPodVolumeDir(types.UID, string, string) string { return h.dir }
func (h host) GetPodPluginDir(_ types.UID, plugin string) string {
	return filepath.Join(h.dir, "..", "..", "..", "plugins", plugin)
}

func stockTearDown(dir string, mounter mount.Interface) error {
	plugin := stockemptydir.ProbeVolumePlugins()[0]
	if err := plugin.Init(host{dir: dir, mounter: mounter}); err != nil {
		return err
	}
	unmounter, err := plugin.NewUnmounter(filepath.Base(dir), "pod")
	if err != nil {
		return err
	}
	return unmounter.TearDown()
}
