package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

// writeOnSignal writes once to a disk, in the way that its second argument names.
func writeOnSignal(args []string, ready func()) (err error) {
	file := filepath.Join(args[0], "wal")
	write := func() error { return unix.Mkdir(file, 0o700) }
	switch args[1] {
	case "relative path":
		err, file = os.Chdir(args[0]), "wal"
	case "descriptor", "mapping":
		opened, err := os.Create(file)
		if err != nil {
			return err
		}
		page, err := unix.Mmap(int(opened.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
		if err = errors.Join(err, opened.Truncate(1)); err != nil {
			return err
		}
		if write = func() error { return opened.Truncate(2) }; args[1] == "mapping" {
			write = func() error { page[0] = 1; return nil }
		}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGUSR1)
	ready()
	<-signals
	return errors.Join(err, write())
}

// blockInFrozen freezes a disk until the test ends, and returns a process that is blocked in writing to it.
func (r *rig) blockInFrozen(disk, how string, join func(pid int)) *scratchnode.Process {
	scratchnode.NeedProgram(r.t, "fsfreeze")
	writer := r.Start("writes", disk, how)
	join(writer.PID)
	r.Run("fsfreeze", "-f", disk)
	r.t.Cleanup(func() { _ = exec.Command("fsfreeze", "-u", disk).Run() }) // the test may have thawed it
	r.Must(unix.Kill(writer.PID, unix.SIGUSR1))
	r.Eventually("the writer is blocked", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", writer.PID))
		for _, file := range threads {
			if function, _ := os.ReadFile(file); strings.Contains(string(function), "percpu") || strings.Contains(string(function), "sb_start") {
				return true
			}
		}
		return false
	})
	return writer
}

func TestAWriterInAFrozenDiskIsNamedWithTheWayToThawIt(t *testing.T) {
	for how, inPod := range map[string]bool{"descriptor": true, "mapping": true, "absolute path": false, "relative path": false} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			driver, pod := r.Driver(scratchnode.CSIDriver).Register(), r.startedPod("shop", "db-0")
			staged := driver.Staged("pv")
			r.Disk(staged)
			target, join := r.Bind(staged, driver.Target(pod, "pv")), func(int) {}
			if inPod {
				join = r.PodCgroup(pod)
			}
			list := r.runningList(item(pod, "shop", "db-0", deletedAgo(day)))
			writer := r.blockInFrozen(target, how, join)
			r.Must(unix.Kill(writer.PID, unix.SIGKILL))

			found := r.scan(exitProblems, "--pods", list)

			require.Equal(t, []string{"stuck frozen-disk"}, found.verdicts())
			require.Equal(t, writer.PID, found.Findings[0].Holders[0].PID)
			require.Equal(t, "fsfreeze -u '"+target+"'", found.Pods[0].Next)
			got := r.run(map[bool]int{true: exitFailed, false: exitProblems}[inPod], "release", "--pods", list, uid(pod))
			require.Contains(t, got.stdout+got.stderr, "fsfreeze -u")
			r.RequireMounted(1, target)
		})
	}
}

func TestAFrozenDiskMattersOnceNoPodRunsOnIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, pod := r.Driver(scratchnode.CSIDriver).Register(), r.startedPod("shop", "db-0")
	used, unused := r.Mkdir(driver.Target(pod, "used")), driver.Staged("unused")
	r.Disk(used)
	r.Disk(unused)
	r.blockInFrozen(used, "descriptor", r.PodCgroup(pod))
	r.blockInFrozen(unused, "absolute path", func(int) {})

	found := r.scan(exitProblems).about()

	require.Len(t, found, 1)
	require.Equal(t, codes.FrozenDisk, found[0].Code)
	require.Equal(t, unused, found[0].Path)
}
