// Package small_test measures the library beside stock in a program of a CSI driver's size. The program in the parent
// directory links much of Kubernetes, and there stock pays more for each mount(8) and umount(8) that it starts.
package small_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	stocksubpath "k8s.io/kubernetes/pkg/volume/util/subpath"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

// trial does the work once, and returns the time that it took without its set-up.
type trial func() time.Duration

func timed(node *scratchnode.Node, work func() error) time.Duration {
	start := time.Now()
	err := work()
	took := time.Since(start)
	node.Must(err)
	return took
}

// compare lets the contenders take turns, so that a change in the machine's load hits them alike, and reports their medians.
// A turn is ten trials in a row, since the first after another's turn finds the caches cold.
func compare(b *testing.B, contenders map[string]trial) {
	samples := map[string][]time.Duration{}
	for b.Loop() {
		for name, try := range contenders {
			for range 10 {
				samples[name] = append(samples[name], try())
			}
		}
	}
	medians := map[string]float64{}
	for name, times := range samples {
		slices.Sort(times)
		medians[name] = times[len(times)/2].Seconds() * 1000
		b.ReportMetric(medians[name], name+"-ms")
	}
	b.ReportMetric(medians["stock"]/medians["ours"], "x-stock")
	b.ReportMetric(0, "ns/op")
}

func BenchmarkCleanupMountPoint(b *testing.B) {
	node := scratchnode.NewNode(b)
	source, path := node.Tmpfs(node.Root, "plugins", "staged"), node.MountPoint()
	ours, stock := mountutil.NewWithoutSystemd(""), mount.NewWithoutSystemd("")
	ofABind := func(cleanUp func() error) trial {
		return func() time.Duration {
			node.Must(ours.Mount(source, node.Mkdir(path), "", []string{"bind"}))
			return timed(node, cleanUp)
		}
	}
	bare := func() error { return errors.Join(unix.Unmount(path, 0), unix.Rmdir(path)) }
	// This is the least that a cleanup with a deadline can cost, before any check.
	guarded := func() error {
		ctx, cancel := engine.Default().WithTimeout(context.Background(), deadline.Unmount)
		defer cancel()
		return engine.Default().Run(ctx, "small.bare", path, bare)
	}
	compare(b, map[string]trial{
		"ours":    ofABind(func() error { return mountutil.CleanupMountPoint(path, ours, true) }),
		"stock":   ofABind(func() error { return mount.CleanupMountPoint(path, stock, true) }),
		"bare":    ofABind(bare),
		"guarded": ofABind(guarded),
	})
}

func BenchmarkReadOnlyBind(b *testing.B) {
	node := scratchnode.NewNode(b)
	source, path := node.Tmpfs(node.Root, "plugins", "staged"), node.MountPoint()
	by := func(mounter mount.Interface) trial {
		return func() time.Duration {
			defer func() { node.Must(unix.Unmount(path, 0)) }()
			return timed(node, func() error { return mounter.Mount(source, path, "", []string{"bind", "ro"}) })
		}
	}
	compare(b, map[string]trial{"ours": by(mountutil.NewWithoutSystemd("")), "stock": by(mount.NewWithoutSystemd(""))})
}

func BenchmarkSubPathCycle(b *testing.B) {
	node := scratchnode.NewNode(b)
	pod := node.Pod()
	volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "sub/file")
	sub := subpath.Subpath{Path: filepath.Join(volume, "sub"), VolumeName: "data", VolumePath: volume, PodDir: pod, ContainerName: "app"}
	ours, stock := subpath.New(mountutil.NewWithoutSystemd("")), stocksubpath.New(mount.NewWithoutSystemd(""))
	compare(b, map[string]trial{
		"ours": func() time.Duration {
			return timed(node, func() error {
				_, _, err := ours.PrepareSafeSubpath(sub)
				return errors.Join(err, ours.CleanSubPaths(pod, "data"))
			})
		},
		"stock": func() time.Duration {
			return timed(node, func() error {
				_, _, err := stock.PrepareSafeSubpath(stocksubpath.Subpath(sub))
				return errors.Join(err, stock.CleanSubPaths(pod, "data"))
			})
		},
	})
}
