package cases

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
)

// keepsake is a file, or one inside a disk's image, that must still begin with precious. The default FSType is ext4.
type keepsake struct{ Path, Inside, FSType string }

func (t *trial) checkData() error {
	lost := 0
	for _, k := range t.Keep {
		head, err := k.head()
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(head, []byte(precious)) {
			lost++
		}
	}
	if lost > 0 {
		t.problem(fmt.Sprintf("**%d of the host's %d files lost**", lost, len(t.Keep)))
	}
	return nil
}

func (k keepsake) head() ([]byte, error) {
	if k.Inside != "" {
		return k.readFromImage()
	}
	file, err := os.Open(k.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	head, err := io.ReadAll(io.LimitReader(file, int64(len(precious))))
	return head, errors.Join(err, file.Close())
}

// readFromImage works on a copy, whose journal it replays: the volume may be
// mounted, or have lost its power.
func (k keepsake) readFromImage() ([]byte, error) {
	const copying = `set -e; copy=$(mktemp); trap 'rm $copy' EXIT; cp "$1" $copy; `
	reading := `e2fsck -p -E journal_only $copy >&2 || [ $? = 1 ]; debugfs -R "cat $2" $copy`
	if k.FSType == "xfs" {
		reading = `mount -o loop,nouuid $copy /mnt; cat "/mnt$2" || true`
	}
	out, err := exec.Command("unshare", "--mount", "sh", "-c", copying+reading, "sh", k.Path, k.Inside).Output()
	if err != nil {
		return nil, fmt.Errorf("read %s in %s: %w", k.Inside, k.Path, err)
	}
	return out, nil
}
