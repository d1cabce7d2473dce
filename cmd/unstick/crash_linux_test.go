package main

import (
	"bufio"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheNextPruneFinishesAfterAKill(t *testing.T) {
	rounds := 12
	if os.Getenv("UNSTICK_SOAK") != "" {
		rounds = 1000
	}
	r := newRig(t)
	volume, living := r.HostDir("db", "logs/today"), r.CrowdedPod()
	r.name(living, "shop", "listed")
	device := r.Device(1)
	theirs := r.LocalBlock(living, "shared", device)
	others := r.Mounts(r.Base)

	// The first round is not killed, and measures how long the steps take.
	var span time.Duration
	midway := 0
	for round := range rounds + 1 {
		leftovers := r.orphans(volume, device)
		list := r.Write(podList(listed(living, "")), r.Base, "pods.json")
		cmd := r.command("prune", "--yes", "--min-age=0", "--bypass-driver", "--pods", list)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		// An empty line ends the plan.
		for lines := bufio.NewScanner(stdout); lines.Scan() && lines.Text() != ""; {
			continue
		}
		began := time.Now()
		if round > 0 {
			time.Sleep(rand.N(span))
			require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		}
		output, _ := io.ReadAll(stdout)
		if err := cmd.Wait(); round == 0 {
			require.NoError(t, err, "%s", output)
			span = time.Since(began)
		}

		if text := r.prune(exitClean, list, "--bypass-driver").stdout; !strings.Contains(text, "nothing to do") {
			midway++
		} else if round > 0 {
			span -= span / 10
		}

		for _, path := range leftovers {
			r.RequireGone(path)
		}
		r.RequireIntact(volume)
		require.Equal(t, others, r.Mounts(r.Base))
		require.Len(t, r.PodLoops(), 1)
		require.Equal(t, theirs.Loop, r.PodLoops()[0].Device)
		span += span / 100
	}
	require.Positive(t, midway, "no kill came before the end")
	t.Logf("%d of %d kills left work for the next run", midway, rounds)
}

// orphans makes pods with a bit of everything, and returns all that has to go.
func (r *rig) orphans(volume, device string) []string {
	pod, block := r.CrowdedPod(), r.Pod()
	staged := r.Bind(volume, r.CSIStaged("pv"))
	r.Bind(staged, r.CSIVolume(pod, "pv"))
	r.Bind(filepath.Join(volume, "logs"), pod, "volume-subpaths/pv/app/0")
	scratch := r.PodVolume(pod, "empty-dir", "scratch")
	for i := range 100 {
		r.Write("", scratch, strconv.Itoa(i%10), strconv.Itoa(i))
	}
	r.RecursiveBind(volume, scratch, "data")
	r.stuck(pod)
	local, csi := r.LocalBlock(block, "shared", device), r.CSIBlock(block, "block", device)
	return []string{pod, block, filepath.Dir(staged), local.Map, filepath.Dir(filepath.Dir(csi.Map)), filepath.Dir(csi.Published)}
}

func TestTheWorkerEndsWithTheCommandAndTheReverse(t *testing.T) {
	for _, killWorker := range []bool{false, true} {
		r := newRig(t)
		cmd := r.command("prune", "--pods", "-")
		silent, open, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { silent.Close(); open.Close() })
		var stderr strings.Builder
		cmd.Stdin, cmd.Stderr = silent, &stderr
		require.NoError(t, cmd.Start())
		var worker int
		r.Eventually("the worker runs", func() bool { worker = workerOf(cmd); return worker != 0 })

		if killWorker {
			require.NoError(t, syscall.Kill(worker, syscall.SIGKILL))
			require.Error(t, cmd.Wait())
			require.Contains(t, stderr.String(), "without a result")
			continue
		}
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
		r.Eventually("the worker ends", func() bool {
			status, err := os.ReadFile("/proc/" + strconv.Itoa(worker) + "/status")
			return err != nil || strings.Contains(string(status), "zombie")
		})
	}
}
