//go:build linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/test/kubelets"
)

var mountWorkloads = []workload{
	{name: "CleanupMountPoint", rounds: 200, overStock: 20, withoutStatmount: 5, prepare: cleanup(true)},
	{name: "cleanup of another's new mount", rounds: 60, overStock: 20, prepare: cleanup(false)},
	{name: "cleanup of a disk's bind", rounds: 200, prepare: cleanupOfADisk(true)},
	{name: "cleanup of a staged disk", rounds: 60, prepare: cleanupOfADisk(false)},
	{name: "read-only bind", rounds: 200, overStock: 20, prepare: readOnlyBind},
	{name: "subPath prepare and clean", rounds: 200, overStock: 15, withoutStatmount: 5, prepare: subpathCycle},
	{name: "block map to unmap", rounds: 40, overStock: 3, withoutStatmount: 3, prepare: blockCycle},
	{name: "GetMountRefs", rounds: 100, overStock: 1.3, minMounts: 10_000, prepare: mountRefs},
	{name: "250 pods at once", rounds: 9, overStock: 15, prepare: manyPods},
}

func staged(node *scratchnode.Node) string { return node.Tmpfs(node.Root, "plugins", "staged") }

// cleanup times the removal of a bind, which the same mounter has made, or else somebody else.
func cleanup(byMounter bool) func(*scratchnode.Node) contest {
	return func(node *scratchnode.Node) contest {
		source, path := staged(node), node.MountPoint()
		c := between(func(k kubelets.Kubelet) time.Duration {
			if byMounter {
				node.Must(k.Mounter.Mount(source, node.Mkdir(path), "", []string{"bind"}))
			} else {
				node.Bind(source, path)
			}
			return timed(node, func() error { return k.CleanupMountPoint(path, k.Mounter, true) })
		})
		c.bare = func() time.Duration {
			node.Bind(source, path)
			return timed(node, func() error { return unmountBare(path) })
		}
		return c
	}
}

// cleanupOfADisk times the removal of a pod's bind of a staged disk, or else of the disk's last mount.
func cleanupOfADisk(isBind bool) func(*scratchnode.Node) contest {
	return func(node *scratchnode.Node) contest {
		path := node.CSIStaged("pv")
		source, fstype, options := node.Disk(path), "ext4", []string(nil)
		if isBind {
			source, path, fstype, options = path, node.MountPoint(), "", []string{"bind"}
		} else {
			node.Must(unix.Unmount(path, 0))
		}
		mounted := func(k kubelets.Kubelet, remove func() error) time.Duration {
			node.Must(k.Mounter.Mount(source, node.Mkdir(path), fstype, options))
			return timed(node, remove)
		}
		c := between(func(k kubelets.Kubelet) time.Duration {
			return mounted(k, func() error { return k.CleanupMountPoint(path, k.Mounter, true) })
		})
		c.bare = func() time.Duration { return mounted(kubelets.Stock(), func() error { return unmountBare(path) }) }
		return c
	}
}

func unmountBare(path string) error { return errors.Join(unix.Unmount(path, 0), unix.Rmdir(path)) }

var drainWorkloads = []workload{
	{name: "250 inherited, in turn", rounds: 3, withoutStatmount: 5, prepare: drain(250)},
	{name: "2,500 inherited, in turn", rounds: 1, withoutStatmount: 5, prepare: drain(2500)},
}

// drain times the removal of mounts that the library has never seen, one after another, as after a restart.
func drain(count int) func(*scratchnode.Node) contest {
	return func(node *scratchnode.Node) contest {
		inTurn := func(remove func(path string) error) time.Duration {
			paths := make([]string, count)
			for i := range paths {
				paths[i] = node.Tmpfs(node.MountPoint())
			}
			return timed(node, func() (err error) {
				for _, path := range paths {
					err = errors.Join(err, remove(path))
				}
				return err
			})
		}
		c := between(func(k kubelets.Kubelet) time.Duration {
			return inTurn(func(path string) error { return k.CleanupMountPoint(path, k.Mounter, true) })
		})
		c.bare = func() time.Duration { return inTurn(unmountBare) }
		return c
	}
}

func readOnlyBind(node *scratchnode.Node) contest {
	source, path := staged(node), node.MountPoint()
	bind := func(work func() error) time.Duration {
		defer func() { node.Must(unix.Unmount(path, 0)) }()
		return timed(node, work)
	}
	c := between(func(k kubelets.Kubelet) time.Duration {
		return bind(func() error { return k.Mounter.Mount(source, path, "", []string{"bind", "ro"}) })
	})
	c.bare = func() time.Duration {
		return bind(func() error {
			return errors.Join(unix.Mount(source, path, "", unix.MS_BIND, ""), unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		})
	}
	return c
}

func subpathCycle(node *scratchnode.Node) contest {
	pod := node.Pod()
	volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "sub/file")
	c := between(func(k kubelets.Kubelet) time.Duration {
		return timed(node, func() error {
			_, err := k.PrepareSubpath(pod, volume, "sub")
			return errors.Join(err, k.Subpaths.CleanSubPaths(pod, "data"))
		})
	})
	dirs := []string{pod + "/volume-subpaths", pod + "/volume-subpaths/data", pod + "/volume-subpaths/data/app", pod + "/volume-subpaths/data/app/0"}
	c.bare = func() time.Duration {
		return timed(node, func() (err error) {
			for _, dir := range dirs {
				err = errors.Join(err, unix.Mkdir(dir, 0o750))
			}
			err = errors.Join(err, unix.Mount(volume+"/sub", dirs[3], "", unix.MS_BIND, ""), unix.Unmount(dirs[3], 0))
			for _, dir := range slices.Backward(dirs) {
				err = errors.Join(err, unix.Rmdir(dir))
			}
			return err
		})
	}
	return c
}

func blockCycle(node *scratchnode.Node) contest {
	block, device := kubelets.NewBlockVolume(node.Root, node.Pod()), node.Device(1)
	return between(func(k kubelets.Kubelet) time.Duration {
		return timed(node, func() error { return errors.Join(k.MapBlock(block, device), k.UnmapBlock(block)) })
	})
}

func mountRefs(node *scratchnode.Node) contest {
	source := staged(node)
	node.Bind(source, node.MountPoint())
	return between(func(k kubelets.Kubelet) time.Duration {
		return timed(node, func() error {
			refs, err := k.Mounter.GetMountRefs(source)
			if err == nil && len(refs) != 1 {
				return fmt.Errorf("%s found the references %q", k.Name, refs)
			}
			return err
		})
	})
}

// podMounts is a pod with a subPath, a CSI volume, a projected token and a memory emptyDir.
type podMounts struct{ dir, subpath, volume, token, memory string }

func (p podMounts) tearDown(k kubelets.Kubelet) error {
	return errors.Join(k.Subpaths.CleanSubPaths(p.dir, "pv"), k.CleanupMountPoint(p.volume, k.Mounter, true),
		k.TearDownEmptyDir(p.token), k.TearDownEmptyDir(p.memory))
}

func (p podMounts) tearDownBare() (err error) {
	for _, path := range []string{p.subpath, p.volume, p.token, p.memory} {
		err = errors.Join(err, unmountBare(path))
	}
	for dir := filepath.Dir(p.subpath); dir != p.dir; dir = filepath.Dir(dir) {
		err = errors.Join(err, unix.Rmdir(dir))
	}
	return err
}

func manyPods(node *scratchnode.Node) contest {
	source := node.Fill(staged(node), "sub/file")
	atOnce := func(tearDown func(podMounts) error) time.Duration {
		pods := make([]podMounts, 250)
		for i := range pods {
			dir := node.Pod()
			pods[i] = podMounts{
				dir: dir, volume: node.Bind(source, dir, "volumes", "kubernetes.io~csi", "pv", "mount"),
				subpath: node.Bind(source+"/sub", dir, "volume-subpaths", "pv", "app", "0"),
				token:   node.Fill(node.Tmpfs(dir, "volumes", "kubernetes.io~projected", "token"), "token"),
				memory:  node.Tmpfs(dir, "volumes", "kubernetes.io~empty-dir", "memory"),
			}
		}
		return timed(node, func() error {
			failures := make([]error, len(pods))
			var all sync.WaitGroup
			for i, p := range pods {
				all.Go(func() { failures[i] = tearDown(p) })
			}
			all.Wait()
			return errors.Join(failures...)
		})
	}
	c := between(func(k kubelets.Kubelet) time.Duration {
		return atOnce(func(p podMounts) error { return p.tearDown(k) })
	})
	c.bare = func() time.Duration { return atOnce(podMounts.tearDownBare) }
	return c
}
