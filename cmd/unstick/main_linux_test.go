package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

var binDir string

// The tests drive the program as it is shipped.
var build = sync.OnceValue(func() error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binDir, ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
})

func TestMain(m *testing.M) {
	scratchnode.Register("poll", func(args []string, ready func()) error {
		for ready(); ; time.Sleep(time.Millisecond) {
			_ = unix.Statfs(args[0], new(unix.Statfs_t)) // it is there to block
		}
	})
	scratchnode.Register("named", func(args []string, ready func()) error {
		if err := os.WriteFile("/proc/self/comm", []byte(args[0]), 0); err != nil {
			return err
		}
		if i := slices.Index(args, "listen"); i >= 0 {
			listener, err := net.Listen("unix", args[i+1])
			if err != nil {
				return err
			}
			defer func() { _ = listener.Close() }() // nothing was written
		}
		ready()
		time.Sleep(time.Hour)
		return nil
	})
	scratchnode.Register("writes", writeOnSignal)
	scratchnode.Isolate()
	var err error
	if binDir, err = os.MkdirTemp("", "unstick-bin"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(binDir) // it only holds the program
	os.Exit(code)
}

// rig is a scratch node and the program.
type rig struct {
	*scratchnode.Node
	t    testing.TB
	logs string
}

func newRig(t testing.TB, variants ...scratchnode.Variant) *rig {
	t.Helper()
	scratchnode.NeedProgram(t, "go")
	require.NoError(t, build())
	node := scratchnode.NewNode(t, variants...)
	return &rig{Node: node, t: t, logs: node.Mkdir(node.Base, "logs")}
}

func (r *rig) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, "unstick"), append([]string{"--root", r.Root, "--pod-logs-dir", r.logs}, args...)...)
	// The program has to close its output by itself. This only keeps a test from hanging if it does not.
	cmd.WaitDelay = 20 * time.Second
	return cmd
}

// wrapped runs cmd after a line of shell.
func wrapped(cmd *exec.Cmd, script string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-ec", script + `; exec "$@"`, "sh"}, cmd.Args...)...)
}

type result struct{ stdout, stderr string }

// run ends the test unless the program exits with the code.
func (r *rig) run(code int, args ...string) result {
	r.t.Helper()
	return r.runCommand(code, r.command(args...))
}

func (r *rig) runCommand(code int, cmd *exec.Cmd) result {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	err := cmd.Run()
	require.NotNil(r.t, cmd.ProcessState, err)
	require.Equal(r.t, code, cmd.ProcessState.ExitCode(), "%q\n%s%s", cmd.Args, &stdout, &stderr)
	if cmd.WaitDelay > 0 {
		require.Less(r.t, time.Since(began), cmd.WaitDelay, "its output stayed open")
	}
	return result{stdout.String(), stderr.String()}
}

func decode[T scanReport | planReport](t testing.TB, from result) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(from.stdout), &value), from.stdout)
	return value
}

func uid(pod string) string { return filepath.Base(pod) }

// name gives a pod its log directory.
func (r *rig) name(pod, namespace, name string) string {
	r.Mkdir(r.logs, namespace+"_"+name+"_"+uid(pod))
	return pod
}

// stuck gives a pod a dead mount in an emptyDir, and returns that.
func (r *rig) stuck(pod string) string {
	return r.DeadFUSE(r.PodVolume(pod, "empty-dir", "scratch"), "bucket").Path
}

func listed(pod, more string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"namespace":"shop","name":"listed","uid":%q%s}}`, uid(pod), more)
}

// elsewhere is another node's pod. With it, a list covers two namespaces, as one that was made with -A does.
const elsewhere = `{"kind":"Pod","metadata":{"namespace":"kube-system","name":"dns","uid":"99999999-2222-3333-4444-555555555555"}}`

func podList(items ...string) string { return listOf(append(items, elsewhere)...) }

func listOf(items ...string) string {
	return `{"apiVersion":"v1","items":[` + strings.Join(items, ",") + `],"kind":"List"}`
}

// list writes a pod list that has the items, and a new pod of this node that has logs.
func (r *rig) list(items ...string) string {
	return r.Write(podList(append(items, listed(r.name(r.Pod(), "shop", "listed"), ""))...), r.Base, "pods.json")
}

func (r *rig) prune(code int, list string, args ...string) result {
	r.t.Helper()
	return r.run(code, append([]string{"prune", "--yes", "--min-age=0", "--pods", list}, args...)...)
}

// terminal returns both ends of a new pseudo-terminal.
func (r *rig) terminal() (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	r.Must(err)
	r.Must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	r.Must(err)
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	r.Must(err)
	r.t.Cleanup(func() { keyboard.Close(); terminal.Close() })
	return keyboard, terminal
}

// workerOf returns the PID of a running command's child, or 0.
func workerOf(cmd *exec.Cmd) int {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", cmd.Process.Pid)) &&
			bytes.HasPrefix(status, []byte("Name:\tunstick\n")) && !bytes.Contains(status, []byte("\nThreads:\t1\n")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			return pid
		}
	}
	return 0
}

func TestUsage(t *testing.T) {
	r := newRig(t)
	require.Contains(t, r.run(0, "version").stdout, "unstick version ")
	require.Contains(t, r.run(0, "version", "-o", "json").stdout, `"version":`)
	require.Contains(t, r.run(0, "completion", "bash").stdout, "__start_unstick")
	pod := r.Pod()
	require.Contains(t, r.runCommand(0, exec.Command(r.command().Path, "__complete", "release", "--root", r.Root, "0b")).stdout, uid(pod))

	for message, args := range map[string][]string{
		"Did you mean this? scan": {"scna"},
		"unstick scan --help":     {"scan", "--everything"},
		"text or json":            {"scan", "-o", "yaml"},
		"--timeout must not":      {"scan", "--timeout=-1s"},
		"--root is empty":         {"scan", "--root="},
		"--pod-logs-dir is empty": {"scan", "--pod-logs-dir="},
		"--root-dir":              {"scan", "--root", r.Base + "/missing"},
		"not a directory":         {"scan", "--root", r.Write("", r.Base, "file")},
		"not a kubelet's root":    {"scan", "--root", r.Host},
		"release needs a pod":     {"release"},
		"no pod on this node":     {"release", "--yes", ""},
		"--deleted needs --pods":  {"release", "--deleted"},
		"so name none":            {"release", "--deleted", "web-0"},
		"--probe-timeout must":    {"scan", "--probe-timeout=0"},
		"prune needs --pods":      {"prune", "--yes"},
		"--min-age must not":      {"prune", "--pods", "-", "--min-age=-1h"},
		"no such file":            {"prune", "--pods", r.Base + "/missing"},
		"it is a directory":       {"prune", "--pods", r.Base},
	} {
		got := r.run(exitFailed, args...)
		require.Contains(t, got.stderr, message)
		require.Equal(t, 1, strings.Count(got.stderr, "\n"), got.stderr)
		require.Empty(t, got.stdout)
	}
	require.DirExists(t, pod)
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	r := newRig(t)
	require.Contains(t, r.runCommand(exitFailed, wrapped(r.command("scan"), "exec >/dev/full")).stderr, "no space left")
}
