package ensuremount

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// comparedFlags are those that the table shows for each mount, and that differ from the default.
const comparedFlags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSYMFOLLOW |
	unix.MS_NOATIME | unix.MS_NODIRATIME

func (s Spec) flags() uintptr {
	flags := mounter.FlagsOf(s.options()...)
	if flags&unix.MS_STRICTATIME != 0 {
		flags &^= unix.MS_NOATIME // as the kernel decides
	}
	return flags & comparedFlags
}

// listed returns the table, and its entry for the mount that path leads to.
func (c call) listed(path string) (*mounttable.Table, *mounttable.Mount, error) {
	id, err := dirfd.TargetMountID(path)
	if err != nil {
		return nil, nil, err
	}
	table, err := c.eng.Mounts.Read()
	if err != nil {
		return nil, nil, err
	}
	if table.ByID(id) == nil {
		return nil, nil, errors.New("the mount is not in this process's mount table")
	}
	return table, table.ByID(id), nil
}

// compare returns nil if shown, which is on top at the target, is the mount that the call asks for.
func (c call) compare(table *mounttable.Table, shown *mounttable.Mount) error {
	made, ours := c.eng.Requests.Recall(shown)
	same := ours && made.Request == c.request()
	if same && !c.sourceIsPath() {
		return nil
	}
	if err := c.checkSource(); err != nil {
		return err
	}
	// What this process remembers of a daemon's mount says more than the table does.
	byDaemon := c.mayBeNamedByDaemon(shown) && (!ours || made.Source == c.Source)
	if !byDaemon && !c.isSourceOf(shown) {
		return fmt.Errorf("%w: it is %s, and not %s; clean it up first", ErrMismatch, describe(shown), c.describe())
	}
	if same {
		return nil
	}
	has := mounter.FlagsOf(shown.Options) & comparedFlags
	lacking, extra := c.flags()&^has, has&^c.flags()&^c.impliedFlags(table, shown)
	if byDaemon && !ours {
		extra = 0 // a daemon adds flags of its own: noatime, or ro for an archive
	}
	// A read-only view of a writable disk gets that flag from a remount, as a bind gets all of its own.
	byRemount := c.isBind() || lacking == unix.MS_RDONLY && shown.MayHoldDisk()
	if lacking != 0 && byRemount && !ours && isFromAnEarlierNamespace(table, shown) {
		lacking = 0
	}
	switch {
	case lacking != 0:
		return fmt.Errorf("%w: it is mounted without %s; clean it up first", ErrMismatch, strings.Join(mounter.FlagNames(lacking), ","))
	case extra != 0:
		return fmt.Errorf("%w: it is mounted with %s; clean it up first", ErrMismatch, strings.Join(mounter.FlagNames(extra), ","))
	}
	return nil
}

// impliedFlags returns the flags that a mount may have got without being asked for them.
func (c call) impliedFlags(table *mounttable.Table, shown *mounttable.Mount) (flags uintptr) {
	if c.isBind() {
		if id, err := dirfd.TargetMountID(c.Source); err == nil && id != shown.ID && table.ByID(id) != nil {
			flags = mounter.FlagsOf(table.ByID(id).Options)
		}
		return flags
	}
	if shown.IsFUSE() || shown.Type == "fuseblk" || c.has("owner", "group") {
		flags |= unix.MS_NOSUID | unix.MS_NODEV
	}
	if c.has("user", "users") {
		flags |= unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	}
	// mount(8) falls back to that for a disk that is write-protected.
	if isWriteProtected(shown) {
		flags |= unix.MS_RDONLY
	}
	return flags
}

func describe(m *mounttable.Mount) string {
	if m.Root == "/" {
		return m.String()
	}
	return fmt.Sprintf("%s of %s", report.Quote(m.Root), m)
}

func (s Spec) describe() string {
	switch {
	case s.isBind():
		return "a bind of " + report.Quote(s.Source)
	case s.FSType == "":
		return report.Quote(s.Source)
	}
	return (&mounttable.Mount{Type: s.FSType, Source: s.Source}).String()
}
