package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestPruneRemovesOrphansAndNoData(t *testing.T) {
	r := newRig(t)
	volume, leftover, full, bound, living := r.HostDir("db"), r.Pod(), r.Pod(), r.Pod(), r.CrowdedPod()
	r.Fill(r.PodVolume(full, "empty-dir", "scratch"), "pid", "cache/page")
	r.Must(os.Remove(r.CSIVolume(leftover, "only-metadata")))
	r.Must(os.Truncate(filepath.Join(r.CSIVolume(leftover, "damaged"), "../vol_data.json"), 0))
	r.Bind(volume, bound, "volume-subpaths/pv/app/0")
	unused, stray := r.Tmpfs(r.CSIStaged("forgotten")), r.Write("mine", r.Root, "pods/notes.txt")
	list := r.list(listed(living, ""))
	before := r.Mounts(r.Base)

	require.Contains(t, r.prune(exitClean, list, "--dry-run").stdout, uid(full))
	require.Contains(t, r.run(exitFailed, "prune", "--min-age=0", "--pods", list).stderr, "--yes")
	require.Equal(t, before, r.Mounts(r.Base))
	require.DirExists(t, full)

	text := r.prune(exitClean, list).stdout

	for _, orphan := range []string{leftover, full, bound} {
		r.RequireGone(orphan)
	}
	r.RequireIntact(volume)
	r.RequireMounted(1, unused)
	require.Len(t, r.Mounts(living), 10)
	require.FileExists(t, stray)
	require.Contains(t, text, unused)
	require.Contains(t, text, stray)
}

func TestPruneKeepsFilesInAPersistentMountPoint(t *testing.T) {
	r := newRig(t)
	point := r.Fill(r.CSIVolume(r.Pod(), "pv"), "written-while-unmounted")

	kept := decode[planReport](t, r.prune(exitProblems, r.list(), "--bypass-driver", "-o", "json")).Kept

	require.Equal(t, point, kept[0].Path)
	r.RequireIntact(point)
}

func TestPruneLeavesCSIVolumesToTheDriverUnlessToldOtherwise(t *testing.T) {
	r := newRig(t)
	volume, mounted, rebooted, living := r.HostDir("db"), r.Pod(), r.Pod(), r.Pod()
	staged, bare := r.Bind(volume, r.CSIStaged("mounted")), r.CSIStaged("rebooted")
	forgotten, inUse := r.DeadFUSE(r.CSIStaged("forgotten")).Path, r.Tmpfs(r.CSIStaged("living"))
	targets := []string{r.Bind(staged, r.CSIVolume(mounted, "mounted")), r.CSIVolume(rebooted, "rebooted")}
	r.Bind(inUse, r.CSIVolume(living, "living"))
	list := r.list(listed(living, ""))
	before := r.Mounts(r.Base)

	require.Equal(t, 2, strings.Count(r.prune(exitProblems, list).stdout, "restart the kubelet"))
	require.Equal(t, before, r.Mounts(r.Base))
	for _, target := range targets {
		require.FileExists(t, filepath.Join(target, "../vol_data.json"))
	}

	r.prune(exitClean, list, "--bypass-driver", uid(rebooted))
	r.RequireGone(rebooted)
	r.RequireGone(filepath.Dir(bare))
	require.Equal(t, before, r.Mounts(r.Base))

	r.prune(exitClean, list, "--bypass-driver")
	for _, path := range []string{mounted, filepath.Dir(staged), filepath.Dir(forgotten)} {
		r.RequireGone(path)
	}
	r.RequireMounted(1, inUse)
	r.RequireIntact(volume)
}

func TestBypassLeavesTheUnusedStagedMountOfADriverThatRuns(t *testing.T) {
	r := newRig(t)
	staged := r.Tmpfs(r.CSIStaged("pv"))
	t.Chdir(r.Mkdir(r.Root, "plugins_registry"))
	registrar, err := net.ListenUnix("unix", &net.UnixAddr{Name: scratchnode.CSIDriver + "-reg.sock"})
	require.NoError(t, err)
	registrar.SetUnlinkOnClose(false)

	require.Contains(t, r.prune(exitClean, r.list(), "--bypass-driver").stdout, "is running")
	r.RequireMounted(1, staged)

	require.NoError(t, registrar.Close())
	r.prune(exitClean, r.list(), "--bypass-driver")
	r.RequireGone(staged)
}

func TestPruneKeepsStaticPodsUnlessTheyAreNamed(t *testing.T) {
	r := newRig(t)
	mirrored, unlisted := r.Mkdir(r.Root, "pods", strings.Repeat("a", 32)), r.Mkdir(r.Root, "pods", strings.Repeat("b", 32))
	ownUID, orphan := filepath.Dir(r.Mkdir(r.Root, "pods/my-etcd/volumes")), r.Pod()
	list := r.list(listed("11111111-2222-3333-4444-555555555555", `,"annotations":{"kubernetes.io/config.hash":"`+uid(mirrored)+`"}`))

	r.prune(exitProblems, list, uid(mirrored), uid(unlisted))
	r.RequireGone(unlisted)
	require.DirExists(t, orphan)

	r.Mkdir(unlisted)
	r.prune(exitClean, r.Write(podList(listed("x", `,"annotations":{"kubernetes.io/config.hash":"`+uid(mirrored)+`"}`)), list))
	r.RequireGone(orphan)
	for _, static := range []string{mirrored, unlisted, ownUID} {
		require.DirExists(t, static)
	}
}

func TestPruneMeasuresAgeFromWhenTheListWasMade(t *testing.T) {
	r := newRig(t)
	backdate := func(path string, age time.Duration) string {
		r.Must(os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		return path
	}
	old, young, later := backdate(r.Pod(), 2*time.Hour), backdate(r.Pod(), 65*time.Minute), r.UniquePod()
	starting, covered := r.Tmpfs(r.CSIStaged("starting")), r.Tmpfs(r.Root, "plugins/kubernetes.io/fc/5006-lun-1")
	r.RunIn(r.name(later, "shop", "later"))

	r.run(exitClean, "prune", "--yes", "--bypass-driver", "--pods", backdate(r.list(), time.Hour))

	r.RequireGone(old)
	require.DirExists(t, young)
	require.DirExists(t, later)
	r.RequireMounted(1, starting)
	r.RequireMounted(1, covered)
}

func TestPruneRefusesAListThatIsNotTheNodesWholeList(t *testing.T) {
	r := newRig(t)
	orphan, living := r.Pod(), r.Pod()
	whole := podList(listed(living, ""))
	refuse := func(message, content string) {
		got := r.prune(exitFailed, r.Write(content, r.Base, "pods.json"))
		require.Contains(t, got.stderr, message)
		require.Contains(t, got.stderr, podlist.Command)
		require.DirExists(t, orphan)
	}
	refuse("empty", "")
	refuse("no pods", listOf())
	refuse("cut short", whole[:len(whole)-1])
	refuse("one page", strings.Replace(whole, "{", `{"metadata":{"continue":"abc"},`, 1))
	refuse("no pod on this node", podList(listed("11111111-2222-3333-4444-555555555555", "")))
	refuse("cut short", "apiVersion: v1\nitems:\n- metadata:\n    uid: "+uid(living)+"\n")
	refuse("tables", "NAMESPACE  NAME  READY\nshop  db-0  1/1\n")

	huge := r.Write(whole, r.Base, "huge.json")
	r.Must(os.Truncate(huge, 1<<40))
	require.Contains(t, r.prune(exitFailed, huge).stderr, "larger than 256 MB")

	running := r.name(r.UniquePod(), "kube-system", "proxy")
	r.RunIn(running)
	refuse("lacks pod kube-system/proxy", whole)
}

func TestPruneKeepsARunningStaticPodEvenIfItIsNamed(t *testing.T) {
	r := newRig(t)
	unique := r.UniquePod()
	static := filepath.Join(r.Root, "pods", strings.ReplaceAll(uid(unique), "-", ""))
	r.Must(os.Rename(unique, static))
	r.RunIn(static)

	require.Contains(t, r.prune(exitProblems, r.list(), uid(static)).stdout, "has processes")

	require.DirExists(t, static)
}

func TestPruneReadsAListFromPowerShellOnAPipeAndAsksOnTheTerminal(t *testing.T) {
	r := newRig(t)
	orphan, living := r.Pod(), r.name(r.Pod(), "shop", "listed")
	list, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(
		`{"kind":"PodList",` + "\r\n" + `"items":[{"metadata":{"uid":"` + strings.ToUpper(uid(living)) + `"}}]}` + "\r\n")
	require.NoError(t, err)
	keyboard, terminal := r.terminal()
	_, err = keyboard.WriteString("yes\n")
	require.NoError(t, err)
	cmd := r.command("prune", "--min-age=0", "--pods", "-")
	cmd.Stdin, cmd.Stderr = strings.NewReader(list), terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 2}

	require.NoError(t, cmd.Run())

	r.RequireGone(orphan)
	require.DirExists(t, living)
}

func TestAHugeListIsReadInLittleMemory(t *testing.T) {
	for _, tooLarge := range []bool{false, true} {
		r := newRig(t)
		orphan, living := r.Pod(), r.name(r.Pod(), "shop", "listed")
		cmd := r.command("prune", "--yes", "--min-age=0", "--pods", "-")
		var stderr strings.Builder
		cmd.Stderr = &stderr
		pipe, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())

		// Blanks, as most of kubectl's output is.
		padding := "," + strings.Repeat(" ", 1000)
		list := bufio.NewWriterSize(pipe, 1<<20)
		size, _ := list.WriteString(`{"kind":"List","items":[`) // a failure shows in Flush
		for i := 0; size < podlist.MaxSize-1<<20; i++ {
			n, _ := list.WriteString(`{"metadata":{"namespace":"shop","name":"web","uid":"` + strconv.Itoa(i) + `"}}` + padding)
			size += n
		}
		require.NoError(t, list.Flush())
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", workerOf(cmd)))
		require.NoError(t, err)
		peak, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindStringSubmatch(string(status))[1])
		require.NoError(t, err)
		require.Less(t, peak, 100_000)
		t.Logf("peak memory: %d kB", peak)

		if tooLarge {
			_, _ = io.WriteString(pipe, strings.Repeat(" ", 2<<20)) // it stops reading
		}
		_, _ = io.WriteString(pipe, listed(living, "")+","+elsewhere+"]}")
		require.NoError(t, pipe.Close())
		require.Equal(t, tooLarge, cmd.Wait() != nil, &stderr)
		require.Equal(t, tooLarge, strings.Contains(stderr.String(), "larger than 256 MB"))
		require.Equal(t, tooLarge, r.Exists(orphan))
	}
}

func TestPruneShowsProgressAndCanBeInterrupted(t *testing.T) {
	r := newRig(t)
	scratch, next := r.EmptyDir(), r.Pod()
	// Each disk in use holds the deletion up for a second.
	var holders []*scratchnode.Process
	for _, name := range []string{"a", "b", "c", "d"} {
		r.Write("", scratch, name+"-file")
		r.Disk(scratch, "disks", name)
		holders = append(holders, r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, filepath.Join(scratch, "disks", name)))
	}
	list := r.list()
	cmd := r.command("prune", "--yes", "--min-age=0", "--pods", list)
	var stdout strings.Builder
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	progress, err := bufio.NewReader(stderr).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, progress, "deleting "+scratch)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())

	require.Equal(t, exitProblems, cmd.ProcessState.ExitCode())
	require.Contains(t, stdout.String(), "interrupted; run it again")
	require.DirExists(t, scratch)
	for _, holder := range holders {
		holder.Stop()
	}
	r.prune(exitClean, list)
	r.RequireGone(scratch)
	r.RequireGone(next)
}
