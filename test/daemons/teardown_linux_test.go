package daemons

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

const (
	patience = time.Minute
	tick     = 20 * time.Millisecond
)

func TestMain(m *testing.M) {
	scratchnode.Register("pod", playPod)
	scratchnode.Register("driver", playDriver)
	scratchnode.Main(m)
}

// teardown is one volume's end, under one library.
type teardown struct {
	*volume
	library library
	driver  driver
	// force, unless it is 0, has the driver force its unmounts after that time.
	force time.Duration
	// restartAfter, unless it is 0, has the driver killed that long into the teardown, and started again.
	restartAfter time.Duration
	// resumes is the end of the stall.
	resumes time.Time
}

// A scenario sets up a fault that lasts for stall. The teardown begins when it returns.
type scenario func(d *teardown, stall time.Duration)

var stalls = map[string]scenario{
	"the daemon stalls after the pod has exited": func(d *teardown, stall time.Duration) {
		d.runPod()
		d.resumes = d.daemon.stall(stall)
	},
	"the driver restarts while the daemon is stalled": func(d *teardown, stall time.Duration) {
		d.runPod()
		d.resumes, d.restartAfter = d.daemon.stall(stall), stall/2
	},
	"the file is flushed to a stalled server": func(d *teardown, stall time.Duration) {
		p := d.startPod()
		d.resumes = d.server.stall(stall)
		d.letWrite(p)
	},
	"the daemon stalls under a writer": stallUnderAWriter,
	"the driver forces a writer's mount": func(d *teardown, stall time.Duration) {
		d.force = stall / 3
		stallUnderAWriter(d, stall)
	},
	"the driver forces a writer's mount, which is the only one": func(d *teardown, stall time.Duration) {
		d.Must(syscall.Unmount(d.target, 0))
		d.target, d.force = d.staged, stall/3
		stallUnderAWriter(d, stall)
	},
}

func stallUnderAWriter(d *teardown, stall time.Duration) {
	p := d.startSlowPod(stall + time.Second)
	d.resumes = d.daemon.stall(stall)
	d.letWrite(p)
}

func TestAStallLosesNoFileThatUpstreamStores(t *testing.T) {
	t.Parallel()
	lengths := []time.Duration{3 * time.Second}
	if os.Getenv("UNSTICK_SOAK") != "" {
		lengths = []time.Duration{30 * time.Second, 100 * time.Second}
	}
	var running sync.WaitGroup
	for name, fault := range stalls {
		for _, stall := range lengths {
			running.Go(func() { compare(t, fmt.Sprintf("%s/%v", name, stall), func(d *teardown) { fault(d, stall) }) })
		}
	}
	running.Wait()
}

func TestAVolumeGoesWithItsFileStored(t *testing.T) {
	t.Parallel()
	store := func(d *teardown) {
		d.runPod()
		require.Eventually(d.t, func() bool { return isWhole(d.storedFile()) }, patience, tick)
	}
	compare(t, "healthy", store)
	compare(t, "the daemon has crashed", func(d *teardown) {
		store(d)
		d.daemon.signal(syscall.SIGKILL)
		require.True(d.t, d.daemon.endsWithin(patience))
	})
}

// compare runs a fault with each daemon, under both libraries. All run at once, whatever -parallel says, since they only wait.
func compare(t *testing.T, name string, fault func(*teardown)) {
	var daemons sync.WaitGroup
	defer daemons.Wait()
	for _, daemon := range []program{rclone, sshfs, bindfs} {
		daemons.Go(func() {
			t.Run(name+"/"+daemon.name, func(t *testing.T) {
				var theirs, ours *outcome
				var both sync.WaitGroup
				both.Go(func() { theirs = tearDown(t, daemon, upstream, fault) })
				both.Go(func() { ours = tearDown(t, daemon, unstick, fault) })
				if both.Wait(); theirs == nil || ours == nil {
					return // the run has failed or was skipped, and has said so
				}
				t.Logf("upstream: %v; unstick: %v", theirs, ours)
				// Upstream saves a write-back cache only by being slower than the upload, which on a busy machine it may not be.
				if theirs.stored || !daemon.writesBack {
					require.True(t, ours.stored, "the file is cut or missing")
				}
				if daemon.writesBack && !theirs.early && !ours.forced {
					require.False(t, ours.early, "the daemon lost its mount while it could not store the file")
				}
			})
		})
	}
}

type outcome struct {
	// stored says that the storage has the whole file, and early that the volume was unstaged before its stall had ended.
	stored, early, forced bool
	took                  time.Duration
}

func (o *outcome) String() string {
	return fmt.Sprintf("stored %v, unstaged after %v", o.stored, o.took)
}

// tearDown does what the kubelet and a driver such as k8s-csi-s3 do: unpublish, unstage, and stop the daemon.
func tearDown(t *testing.T, daemon program, with library, fault func(*teardown)) (result *outcome) {
	t.Run(string(with), func(t *testing.T) {
		d := &teardown{volume: newVolume(t, daemon), library: with}
		d.driver = d.startDriver(with)
		fault(d)
		began := time.Now()
		if pid := d.driver.PID; d.restartAfter > 0 {
			defer time.AfterFunc(d.restartAfter, func() { _ = syscall.Kill(pid, syscall.SIGKILL) }).Stop() // it has not been waited for yet
		}

		d.release(d.target)
		time.Sleep(reconcilerPeriod)
		d.release(d.staged)
		early, took := time.Now().Before(d.resumes), time.Since(began).Round(time.Millisecond)
		// A force detaches a mount that is in use, so such a driver waits for the daemon, which ends with its last user.
		if d.force == 0 {
			d.daemon.signal(syscall.SIGTERM)
		}

		require.True(t, d.daemon.endsWithin(max(time.Until(d.resumes), 0)+patience), "the daemon is still running")
		d.RequireGone(d.target)
		d.RequireGone(d.staged)
		time.Sleep(time.Until(d.resumes))
		result = &outcome{stored: isWhole(d.storedFile()), early: early, forced: d.force > 0, took: took}
	})
	return result
}

// The kubelet's own times, but for the longest pause. Its two minutes would only give a daemon more time.
const (
	reconcilerPeriod = 100 * time.Millisecond
	firstRetry       = 500 * time.Millisecond
	longestRetry     = 2 * time.Second
)

// release calls the driver until it succeeds.
func (d *teardown) release(path string) {
	giveUp := time.Now().Add(max(time.Until(d.resumes), 0) + patience)
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		_, err := d.driver.call("Release", Request{Path: path, Force: d.force})
		if err == nil {
			return
		}
		require.True(d.t, time.Now().Before(giveUp), "the volume stays: %v", err)
		if !isDriversAnswer(err) {
			require.NotZero(d.t, d.restartAfter, "the driver has died: %v", err)
			d.driver, d.restartAfter = d.startDriver(d.library), 0
		}
		time.Sleep(pause)
	}
}
