package promises_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

func eachAtOnce(paths []string, call func(path string)) {
	var all sync.WaitGroup
	for _, path := range paths {
		all.Add(1)
		go func() {
			defer all.Done()
			call(path)
		}()
	}
	all.Wait()
}

// hungBinds binds one hung file system for so many pods.
func hungBinds(node *scratchnode.Node, pods int) (paths []string) {
	staged := node.HungFUSE(node.Root, "plugins", "staged").Path
	for range pods {
		paths = append(paths, node.Bind(staged, node.MountPoint()))
	}
	return paths
}

func TestManyBindsOfAHungMountDoNotFailAHealthyOne(t *testing.T) {
	node := scratchnode.NewNode(t)
	mounter, healthy := mountutil.New(""), node.Tmpfs(node.CSIVolume(node.Pod(), "healthy"))
	paths := hungBinds(node, 600)
	before := measure(node)
	eachAtOnce(paths, func(path string) { _, _ = mounter.IsMountPoint(path) }) // the drop-in's tests have these answers

	mounted, err := mounter.IsMountPoint(healthy)
	require.NoError(t, err)
	assert.True(t, mounted)
	health, err := mountutil.Probe(t.Context(), healthy)
	require.NoError(t, err)
	assert.Equal(t, mountutil.Healthy, health)
	found, err := reconstruct.Scan(t.Context(), node.Root, reconstruct.WithProbeTimeout(2*time.Second))
	require.NoError(t, err)
	assert.Equal(t, healthy, found.Pods[0].Volumes[0].Path)
	assert.Equal(t, reconstruct.Mounted, found.Pods[0].Volumes[0].State)
	require.NoError(t, mountutil.Cleanup(t.Context(), healthy, nil))
	node.Eventually("one question of each kind is left open", func() bool { return measure(node).goroutines <= before.goroutines+2 })
}

// crowds are nodes that are large in some way. Each returns the work that is then done, which checks its own result.
// The test runs them at a tenth of their size.
var crowds = map[string]func(t testing.TB, node *scratchnode.Node, share int) func(){
	"600 busy binds of a hung mount among 90 processes": func(t testing.TB, node *scratchnode.Node, share int) func() {
		paths := hungBinds(node, 600/share)
		for i := range 90 / share {
			node.Hold([]scratchnode.Namespace{scratchnode.Here, scratchnode.Here, scratchnode.SlaveNamespace}[i%3], scratchnode.Nothing, "")
		}
		for _, path := range paths {
			node.BlockStatfs(path)
		}
		return func() {
			eachAtOnce(paths, func(path string) { assert.NoError(t, mountutil.CleanupMountPoint(path, mountutil.New(""), true)) })
			assert.Empty(t, node.Mounts(node.Root+"/pods"))
		}
	},
	"50 busy mounts among 100,000 descriptors": func(t testing.TB, node *scratchnode.Node, share int) func() {
		openDescriptors(node, 100_000/share)
		var paths []string
		holders := map[string]int{}
		for range 50 / share {
			path := node.Tmpfs(node.MountPoint())
			paths, holders[path] = append(paths, path), node.Hold(scratchnode.Here, scratchnode.OpenFile, path).PID
		}
		return func() {
			eachAtOnce(paths, func(path string) {
				assert.ErrorContains(t, mountutil.New("").Unmount(path), fmt.Sprintf("in use by pid %d ", holders[path]))
			})
		}
	},
	"a busy hung mount among 1,000,000 descriptors": func(t testing.TB, node *scratchnode.Node, share int) func() {
		openDescriptors(node, 1_000_000/share/share)
		path := hungBinds(node, 1)[0]
		node.BlockStatfs(path)
		return func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // as the kubelet gives a driver
			defer cancel()
			assert.NoError(t, mountutil.Cleanup(ctx, path, nil))
			node.RequireGone(path)
		}
	},
}

func TestACrowdedNodeIsNoObstacle(t *testing.T) {
	if !soaking {
		shortenSilences(t)
	}
	for name, build := range crowds {
		t.Run(name, func(t *testing.T) {
			scratchnode.NeedRoot(t)
			build(t, scratchnode.NewNode(t), rounds(10, 1))()
		})
	}
}

// BenchmarkCrowd reports the process's CPU time for the work, and its peak memory. Run each with -benchtime 1x.
func BenchmarkCrowd(b *testing.B) {
	for name, build := range crowds {
		b.Run(name, func(b *testing.B) {
			node := scratchnode.NewNode(b)
			work := build(b, node, 1)
			before := cpuTime(node)
			b.ResetTimer()
			work()
			b.StopTimer()
			b.ReportMetric((cpuTime(node) - before).Seconds(), "CPU-s")
			status, err := os.ReadFile("/proc/self/status")
			node.Must(err)
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			kilobytes, err := strconv.Atoi(strings.Fields(peak)[0])
			node.Must(err)
			b.ReportMetric(float64(kilobytes)/1024, "peak-MB")
		})
	}
}

func cpuTime(node *scratchnode.Node) time.Duration {
	var usage unix.Rusage
	node.Must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func openDescriptors(node *scratchnode.Node, count int) {
	var limit syscall.Rlimit
	node.Must(syscall.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	for each := int(min(limit.Max-100, 20_000)); count > 0; count -= each {
		node.Start("descriptors", strconv.Itoa(min(each, count)))
	}
}

func descriptorsRole(args []string, ready func()) error {
	count, err := strconv.Atoi(args[0])
	for i := 0; i < count && err == nil; i++ {
		_, err = unix.Dup(2)
	}
	if err == nil {
		ready()
		time.Sleep(time.Hour)
	}
	return err
}
