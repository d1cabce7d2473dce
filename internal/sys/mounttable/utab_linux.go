package mounttable

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const utabPath = "/run/mount/utab"

// utab is one reading of libmount's file. libmount replaces the file at each change.
type utab struct {
	version utabVersion
	targets map[string]bool
}

type utabVersion struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

var utabEscapes = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`)

// InUtab reports whether libmount keeps options for the mount point, which only umount(8) acts on and removes.
func (r *Reader) InUtab(point string) bool {
	var st unix.Stat_t
	if unix.Stat(utabPath, &st) != nil || st.Size == 0 {
		return false
	}
	last, version := r.utab.Load(), utabVersion{device: st.Dev, inode: st.Ino, size: st.Size, changed: st.Ctim}
	if last == nil || last.version != version {
		last = &utab{version: version, targets: map[string]bool{}}
		entries, _ := os.ReadFile(utabPath) // libmount does without it too
		for field := range strings.FieldsFuncSeq(string(entries), func(r rune) bool { return r == ' ' || r == '\n' }) {
			if target, isTarget := strings.CutPrefix(field, "TARGET="); isTarget {
				last.targets[target] = true
			}
		}
		r.utab.Store(last)
	}
	return last.targets[utabEscapes.Replace(point)]
}
