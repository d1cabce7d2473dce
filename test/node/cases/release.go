package cases

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/unstick/unstick/test/node/guest"
)

// stuckFor is short, because the kubelet doubles its wait after each failure.
const stuckFor = 20 * time.Second

// release lets the pod stick, and then does what an operator would.
func release(t *trial) error {
	if _, err := t.deleteAndAwaitExit(); err != nil {
		return err
	}
	time.Sleep(stuckFor)
	listed, err := t.inAPI()
	if err != nil {
		return err
	}
	if !listed {
		return errors.New("the pod went by itself")
	}
	t.saw("stuck for " + seconds(stuckFor) + ", released")
	if err := t.unstick(1, "scan"); err != nil {
		return err
	}
	// By now the kubelet may have removed the pod's logs, which hold the only record of its name on the node.
	if err := t.unstick(0, "release", "--yes", string(t.UID)); err != nil {
		return err
	}
	return t.awaitGone(time.Now(), usualLimit)
}

// unstick runs the command and saves what it prints.
func (t *trial) unstick(want int, args ...string) error {
	cmd := exec.Command("unstick", args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return err
	}
	if got := cmd.ProcessState.ExitCode(); got != want {
		lines := strings.Split(strings.TrimSpace(string(out)), "\n")
		t.problem(fmt.Sprintf("unstick %s exited with %d: %s", args[0], got, lines[len(lines)-1]))
	}
	return os.WriteFile(filepath.Join(guest.Out, "unstick-"+args[0]+".txt"), out, 0o644)
}
