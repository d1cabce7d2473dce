package blank

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"k8s.io/utils/exec"
)

// Guard passes all commands on. Where upstream's probe of a disk finds nothing, Check has the last word.
type Guard struct{ exec.Interface }

// Command implements exec.Interface.
func (g Guard) Command(name string, args ...string) exec.Cmd {
	return guard(g.Interface.Command(name, args...), name, args)
}

// CommandContext implements exec.Interface.
func (g Guard) CommandContext(ctx context.Context, name string, args ...string) exec.Cmd {
	return guard(g.Interface.CommandContext(ctx, name, args...), name, args)
}

// guard leaves a driver's other uses of blkid alone, for which exit code 2 only means that a tag is missing.
func guard(cmd exec.Cmd, name string, args []string) exec.Cmd {
	if filepath.Base(name) != "blkid" || !slices.Contains(args, "-p") || !slices.Contains(args, "TYPE") || !slices.Contains(args, "export") {
		return cmd
	}
	return probe{Cmd: cmd, device: args[len(args)-1]}
}

type probe struct {
	exec.Cmd
	device string
}

func (p probe) CombinedOutput() ([]byte, error) { return p.confirm(p.Cmd.CombinedOutput()) }
func (p probe) Output() ([]byte, error)         { return p.confirm(p.Cmd.Output()) }

func (p probe) confirm(output []byte, err error) ([]byte, error) {
	const nothingFound = 2
	var exit exec.ExitError
	// On a partition, blkid succeeds without finding a type.
	if err == nil && !bytes.Contains(output, []byte("TYPE=")) || errors.As(err, &exit) && exit.ExitStatus() == nothingFound {
		if refusal := Check(p.device); refusal != nil {
			return output, refusal
		}
	}
	return output, err
}
