package ensuremount

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// isFromAnEarlierNamespace reports whether a bind may be the copy of one that a driver's previous container made.
//
// A bind gets its flags from a remount, which does not propagate. So when a container binds a volume read-only,
// the host's copy is writable, and so is the copy that the driver's next container starts with.
// The sign of that is a mount point that is older than this mount namespace.
func isFromAnEarlierNamespace(table *mounttable.Table, bind *mounttable.Mount) bool {
	if parent := table.Parent(bind); parent == nil || parent.PeerGroup() == 0 {
		return false
	}
	dir, name := dirfd.Split(bind.Point)
	// A view of the directory without its mounts shows the mount point itself.
	view, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return false
	}
	defer dirfd.Close(view)
	var st unix.Statx_t
	if unix.Statx(view, name, dirfd.CachedOnly|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_CTIME, &st) != nil {
		return false
	}
	return time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec)).Before(namespaceStart())
}

// namespaceStart returns when the oldest of our ancestors in this mount namespace started, or the zero time.
var namespaceStart = sync.OnceValue(func() (start time.Time) {
	ours, _ := os.Readlink("/proc/self/ns/mnt") // without it no process matches
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return start
	}
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	for pid := "self"; ; {
		parent, sinceBoot, err := readStat(pid)
		if theirs, _ := os.Readlink("/proc/" + pid + "/ns/mnt"); err != nil || theirs == "" || theirs != ours {
			return start
		}
		pid, start = parent, boot.Add(sinceBoot)
	}
})

func readStat(pid string) (parent string, sinceBoot time.Duration, err error) {
	text, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil {
		return "", 0, err
	}
	// These count from the end of the command's name, which may hold anything.
	const parentAt, startAt, tick = 1, 19, 10 * time.Millisecond
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= startAt {
		return "", 0, fmt.Errorf("/proc/%s/stat is too short", pid)
	}
	ticks, err := strconv.ParseInt(fields[startAt], 10, 64)
	return fields[parentAt], time.Duration(ticks) * tick, err
}
