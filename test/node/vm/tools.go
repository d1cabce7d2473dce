package vm

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// tools maps each program that this package runs to its Debian package.
var tools = map[string]string{
	"qemu-system-x86_64": "qemu-system-x86",
	"qemu-img":           "qemu-utils",
	"mmdebstrap":         "mmdebstrap",
	"mke2fs":             "e2fsprogs",
	"e2fsck":             "e2fsprogs",
	"debugfs":            "e2fsprogs",
}

// CheckTools names all that is missing at once, before any slow step begins.
func CheckTools() error {
	var missing []string
	for program, pkg := range tools {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, pkg)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return fmt.Errorf("programs are missing from PATH; on Debian or Ubuntu run: apt-get install debian-archive-keyring %s",
		strings.Join(slices.Compact(missing), " "))
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}
