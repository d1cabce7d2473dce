package formatguard

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	osexec "os/exec"
	"path/filepath"
	"reflect"
	"slices"

	"k8s.io/utils/exec"
	testingexec "k8s.io/utils/exec/testing"
)

// Guard passes all commands on. Where upstream's probe of a disk finds nothing, Check has the last word.
type Guard struct {
	exec.Interface
	// Always checks the disk even if the commands may be fakes, or may run where paths mean something else.
	Always bool
	// IsNew says that the caller knows the volume to be new.
	IsNew bool
}

// Around returns e if that is a Guard already, and otherwise wraps it in one.
func Around(e exec.Interface) Guard {
	if guard, is := e.(Guard); is {
		return guard
	}
	return Guard{Interface: e}
}

// Command implements exec.Interface.
func (g Guard) Command(name string, args ...string) exec.Cmd {
	return g.guard(g.Interface.Command(name, args...), name, args)
}

// CommandContext implements exec.Interface.
func (g Guard) CommandContext(ctx context.Context, name string, args ...string) exec.Cmd {
	return g.guard(g.Interface.CommandContext(ctx, name, args...), name, args)
}

// guard leaves a driver's other uses of blkid alone, for which exit code 2 only means that a tag is missing.
func (g Guard) guard(cmd exec.Cmd, name string, args []string) exec.Cmd {
	if filepath.Base(name) != "blkid" || !slices.Contains(args, "-p") || !slices.Contains(args, "TYPE") || !slices.Contains(args, "export") {
		return cmd
	}
	device := args[len(args)-1]
	if !g.Always && !readsOurDevice(cmd, device) {
		return cmd
	}
	return probe{Cmd: cmd, device: device, isNew: g.IsNew}
}

// readsOurDevice reports whether the command looks at what this process finds at that path.
// A test's fake does not, and a command that enters the host's namespace may see devices that a container lacks.
func readsOurDevice(cmd exec.Cmd, device string) bool {
	if _, fake := cmd.(*testingexec.FakeCmd); fake {
		return false
	}
	// The commands of exec.New are os/exec's, under a name that is not exported.
	if value, plain := reflect.ValueOf(cmd), reflect.TypeFor[*osexec.Cmd](); value.IsValid() && value.CanConvert(plain) {
		if c, _ := value.Convert(plain).Interface().(*osexec.Cmd); filepath.Base(c.Path) == "blkid" && c.SysProcAttr == nil {
			return true
		}
	}
	if info, err := os.Stat(device); err != nil || info.Mode().Type() != os.ModeDevice {
		return false
	}
	// A mock's made-up device may exist on the machine that runs the test, where it is closed to the test's user.
	file, err := os.Open(device)
	if err == nil {
		_ = file.Close() // nothing was written
	}
	return !errors.Is(err, fs.ErrPermission)
}

type probe struct {
	exec.Cmd
	device string
	isNew  bool
}

func (p probe) CombinedOutput() ([]byte, error) { return p.confirm(p.Cmd.CombinedOutput()) }
func (p probe) Output() ([]byte, error)         { return p.confirm(p.Cmd.Output()) }

func (p probe) confirm(output []byte, err error) ([]byte, error) {
	const nothingFound = 2
	var exit exec.ExitError
	// On a partition, blkid succeeds without finding a type.
	if err == nil && !bytes.Contains(output, []byte("TYPE=")) || errors.As(err, &exit) && exit.ExitStatus() == nothingFound {
		if refusal := Check(p.device, p.isNew); refusal != nil {
			return output, refusal
		}
	}
	return output, err
}
