package controlplane

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// programsVariable names the directory of etcd and Kubernetes' programs.
const programsVariable = "UNSTICK_TEST_CONTROL_PLANE"

// The tests share these, and so run one after another.
var (
	cluster *controlPlane
	// workDir has the images, the last release, and the control plane's files.
	workDir string
)

func TestMain(m *testing.M) {
	if os.Getenv(containerVariable) != "" {
		fmt.Fprintln(os.Stderr, "start the container:", becomeContainer())
		os.Exit(1)
	}
	scratchnode.Register("kubelet", func(_ []string, ready func()) error {
		err := os.WriteFile("/proc/self/comm", []byte("kubelet"), 0)
		ready()
		time.Sleep(time.Hour)
		return err
	})
	if os.Getenv(programsVariable) == "" {
		fmt.Println("skipped: run these tests with make control-plane-test")
		return
	}
	scratchnode.Isolate()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if workDir, err = os.MkdirTemp("", "unstick-control-plane"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(workDir)) }()
	if err := buildImages(); err != nil {
		return err
	}
	cluster = &controlPlane{programs: os.Getenv(programsVariable), running: map[string]*exec.Cmd{}}
	defer cluster.stop()
	if err := cluster.start(); err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.New("a test failed")
	}
	return nil
}

// run is for a step of the setup, whose output matters only if it fails.
func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w: %s", cmd.Args, err, output)
	}
	return nil
}

// patience allows for client-go, whose attempts to reach an API server that was away are up to a minute apart.
const patience = 2 * time.Minute

func poll(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.NoError(t, poll(func() error {
		if !done() {
			return errors.New("gave up waiting for " + what)
		}
		return nil
	}))
}
