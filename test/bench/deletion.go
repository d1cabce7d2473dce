//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/test/kubelets"
)

var deletionWorkloads = []workload{
	{name: "delete 200 x 200 files", rounds: 7, overBare: 1.5, variants: onDisk, prepare: func(n *scratchnode.Node) contest { return deletion(n, 200, 200, false) }},
	{name: "delete 500,000 files, cold", rounds: 1, overBare: 1, variants: onDisk, prepare: func(n *scratchnode.Node) contest { return deletion(n, 1, 500_000, true) }},
}

// deletion works on an ext4 of its own, which a remount makes cold without touching the machine's caches.
// The bare contender is rm -rf.
func deletion(node *scratchnode.Node, dirs, files int, cold bool) contest {
	device, disk := node.Device(2048), node.Mkdir(node.Root, "pods")
	dir := filepath.Join(disk, "pod", "volumes", "kubernetes.io~empty-dir", "scratch")
	node.Run("losetup", "--direct-io=on", device)
	run := func(remove func() time.Duration) time.Duration {
		node.Run("mkfs.ext4", "-q", "-F", "-N", "600000", "-E", "lazy_itable_init=0,lazy_journal_init=0", device)
		node.Mount(device, "ext4", 0, "", disk)
		defer func() { node.Must(unix.Unmount(disk, 0)) }()
		for d := range dirs {
			sub := node.Mkdir(dir, strconv.Itoa(d))
			for f := range files {
				node.Must(unix.Mknod(sub+"/file-"+strconv.Itoa(f), unix.S_IFREG|0o644, 0))
			}
		}
		if cold {
			node.Must(unix.Unmount(disk, 0))
			node.Mount(device, "ext4", 0, "", disk)
		}
		took := remove()
		node.RequireGone(dir)
		return took
	}
	c := between(func(k kubelets.Kubelet) time.Duration {
		return run(func() time.Duration { return timed(node, func() error { return k.TearDownEmptyDir(dir) }) })
	})
	c.bare = func() time.Duration {
		return run(func() time.Duration { return timed(node, func() error { node.Run("rm", "-rf", dir); return nil }) })
	}
	if cold {
		var peak []byte
		report := filepath.Join(node.Base, "peak")
		// In a process of its own, so that its memory can be told from the benchmark's.
		c.ours = func() time.Duration {
			took := run(func() time.Duration { return timed(node, node.Start(tearDownRole, dir, report).Wait) })
			var err error
			peak, err = os.ReadFile(report)
			node.Must(err)
			return took
		}
		c.note = func() string { return "peak memory of the process " + string(peak) }
	}
	return c
}

const tearDownRole = "teardown"

func tearDownAndExit(args []string, ready func()) error {
	ready()
	if err := emptydir.TearDown(context.Background(), args[0]); err != nil {
		return err
	}
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return err
	}
	var kilobytes int
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(rest, &kilobytes); err != nil {
		return err
	}
	return os.WriteFile(args[1], fmt.Appendf(nil, "%d MB", kilobytes>>10), 0o600)
}

var onDisk = []scratchnode.Variant{scratchnode.OnDisk}
