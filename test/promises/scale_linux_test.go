package promises_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// peakHeap returns how far the heap grew during the work, in megabytes, from a sample each millisecond.
func peakHeap(work func()) float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() uint64 {
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	runtime.GC()
	before := heap()
	peak := before
	stop := meddle(func() {
		peak = max(peak, heap())
		time.Sleep(time.Millisecond)
	})
	work()
	stop()
	return float64(max(peak, heap())-before) / (1 << 20)
}

// roomy replaces the node's pods directory with one that has no limit on inodes.
func roomy(node *scratchnode.Node) *scratchnode.Node {
	node.Mount("tmpfs", "tmpfs", 0, "nr_inodes=0", node.Root, "pods")
	return node
}

func wide(node *scratchnode.Node, count int, mode uint32) string {
	dir := node.EmptyDir()
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	node.Must(err)
	for i := range count {
		if name := "a-name-of-an-ordinary-length-" + strconv.Itoa(i); mode == unix.S_IFDIR {
			node.Must(unix.Mkdirat(fd, name, 0o755))
		} else {
			node.Must(unix.Mknodat(fd, name, mode, 0))
		}
	}
	node.Must(unix.Close(fd))
	return dir
}

func TestTearDownOfAWideDirectoryTakesBoundedMemory(t *testing.T) {
	node := roomy(scratchnode.NewNode(t))
	for mode, count := range map[uint32]int{unix.S_IFREG: rounds(150_000, 1_000_000), unix.S_IFDIR: rounds(20_000, 200_000)} {
		dir := wide(node, count, mode)

		megabytes := peakHeap(func() { require.NoError(t, emptydir.TearDown(t.Context(), dir)) })

		node.RequireGone(dir)
		assert.Less(t, megabytes, 40.0)
	}
}

func TestALongDeletionReportsProgress(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	flush := node.SlowDisk(dir, "disk")
	var progress mountutil.Event

	require.NoError(t, emptydir.TearDown(t.Context(), dir, emptydir.WithObserver(func(event mountutil.Event) {
		if event.Kind == mountutil.EventProgress {
			progress = event
			flush.Stop()
		}
	})))

	assert.Equal(t, dir, progress.Path)
	assert.Positive(t, progress.Removed)
}

// BenchmarkScale runs each job at the usual size and at ten times that. If it scales, ns/item stays level.
func BenchmarkScale(b *testing.B) {
	tearDown := func(dir string) func() error {
		return func() error { return emptydir.TearDown(context.Background(), dir) }
	}
	for _, job := range []struct {
		name  string
		usual int
		build func(node *scratchnode.Node, size int) func() error
	}{
		{"files", 100_000, func(node *scratchnode.Node, size int) func() error { return tearDown(wide(node, size, unix.S_IFREG)) }},
		{"levels", 10_000, func(node *scratchnode.Node, size int) func() error {
			dir := node.EmptyDir()
			node.Must(unix.Close(nest(node, dir, size)))
			return tearDown(dir)
		}},
		{"mounts in one emptyDir", 2500, func(node *scratchnode.Node, size int) func() error {
			dir := node.EmptyDir()
			for i := range size {
				node.Tmpfs(dir, strconv.Itoa(i))
			}
			return tearDown(dir)
		}},
		{"mounts in one tree", 2500, func(node *scratchnode.Node, size int) func() error {
			path := node.Tmpfs(node.MountPoint())
			for i := range size {
				node.Tmpfs(path, strconv.Itoa(i))
			}
			return func() error { return mountutil.Cleanup(context.Background(), path, nil) }
		}},
		{"pods of 10 mounts", 250, func(node *scratchnode.Node, size int) func() error {
			var paths []string
			for range size {
				pod := node.Pod()
				for i := range 10 {
					paths = append(paths, node.Tmpfs(pod, strconv.Itoa(i)))
				}
			}
			return func() (err error) {
				for i := 0; i < len(paths) && err == nil; i++ {
					err = mountutil.Cleanup(context.Background(), paths[i], nil)
				}
				return err
			}
		}},
	} {
		for _, size := range []int{job.usual, 10 * job.usual} {
			b.Run(job.name+"/"+strconv.Itoa(size), func(b *testing.B) {
				node := roomy(scratchnode.NewNode(b))
				var took time.Duration
				var megabytes float64
				for range b.N {
					work := job.build(node, size)
					megabytes = max(megabytes, peakHeap(func() {
						start := time.Now()
						require.NoError(b, work())
						took += time.Since(start)
					}))
				}
				b.ReportMetric(float64(took)/float64(b.N), "ns/op")
				b.ReportMetric(float64(took)/float64(b.N*size), "ns/item")
				b.ReportMetric(megabytes, "peak-MB")
			})
		}
	}
}
