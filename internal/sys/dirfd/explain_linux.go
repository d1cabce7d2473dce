package dirfd

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Explain names the file attribute behind an EPERM, which root does not otherwise get, and the snapshot behind an EROFS.
func (e Entry) Explain(err error) error {
	if errors.Is(err, unix.EPERM) {
		for _, suspect := range []struct{ name, what string }{{e.Name, "it"}, {"", "its directory"}} {
			info, _ := Stat(e.Dir, suspect.name) // without it, the plain error stands
			if info.Attributes&unix.STATX_ATTR_IMMUTABLE != 0 {
				return fmt.Errorf("%w: %s is immutable (chattr -i clears that)", err, suspect.what)
			}
			if info.Attributes&unix.STATX_ATTR_APPEND != 0 {
				return fmt.Errorf("%w: %s is append-only (chattr -a clears that)", err, suspect.what)
			}
		}
	}
	if errors.Is(err, unix.EROFS) && isInReadOnlySnapshot(e.Dir) {
		return fmt.Errorf("%w: it lies in a read-only btrfs snapshot (btrfs subvolume delete removes that)", err)
	}
	return err
}

// isInReadOnlySnapshot tells by elimination: nothing else on a writable btrfs gives EROFS.
func isInReadOnlySnapshot(dir int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(dir, &fs) == nil && uint32(fs.Type) == unix.BTRFS_SUPER_MAGIC && fs.Flags&unix.ST_RDONLY == 0
}
