package holders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Users is all that can reach one file system.
type Users struct {
	// Own is the caller's table. It is nil if nothing could be read.
	Own    *mounttable.Table
	Mounts []Seen
	// Holders includes the processes that hold files which cannot be listed, in a namespace that has one of the mounts.
	Holders []report.Holder
	// Incomplete says why there may be more. It is nil after a complete scan.
	Incomplete error
}

// Seen is a mount, and a process that sees it.
type Seen struct {
	mounttable.Located
	PID int
}

// OfFileSystem finds a file system's mounts in every namespace, and who holds it through any mount, even one that has
// been detached. It leaves out the descriptors through which a probe asks: those of a detached mount, opened with O_PATH.
// The file system must give its files the table's device number, as FUSE and NFS do.
func (s *Scanner) OfFileSystem(ctx context.Context, device mounttable.Device) Users {
	v, err := s.readViews(ctx)
	if err != nil {
		return Users{Incomplete: fmt.Errorf("the mount namespaces could not be read: %s", err.Error())}
	}
	scan := fileSystemScan{guard: s.guard, device: device, listed: map[int]bool{}, ours: map[int]bool{}}
	scan.Own, scan.Incomplete = v.tables[0], cmp.Or(BlindSpot(), v.failure)
	seenBy := map[*mounttable.Table]int{}
	for t, table := range v.byTask {
		seenBy[table] = min(cmp.Or(seenBy[table], t.pid), t.pid)
	}
	for _, table := range v.tables {
		for i := range table.Mounts {
			m := &table.Mounts[i]
			if scan.listed[m.ID], scan.ours[m.ID] = true, m.Device == device; m.Device == device {
				scan.Mounts = append(scan.Mounts, Seen{mounttable.Located{Mount: m, Table: table}, seenBy[table]})
			}
		}
	}
	for _, t := range v.tasks {
		if ctx.Err() != nil {
			scan.Incomplete = errUnfinished
			break
		}
		scan.read(t, v.byTask[t] != nil && len(v.byTask[t].Of(device)) > 0)
	}
	return scan.Users
}

type fileSystemScan struct {
	Users
	guard  *deadline.Guard
	device mounttable.Device
	// listed holds the IDs of the mounts in any table. ours says of each mount so far whether it is of the file system.
	listed, ours map[int]bool
}

func (s *fileSystemScan) read(t task, seesMount bool) {
	links := t.links(s.guard, func(device mounttable.Device) bool { return device == s.device })
	open, _ := t.descriptors(0, func(mountID int) bool {
		ours, known := s.ours[mountID]
		return ours || !known
	})
	if open.opaque != "" && seesMount {
		s.add(t.holder(open.opaque))
	}
	for _, r := range slices.Concat(links.found, open.found) {
		if _, known := s.ours[r.mountID]; !known {
			number, err := dirfd.TargetDevice(r.link)
			if !open.note(err) {
				continue
			}
			s.ours[r.mountID] = number == unix.Mkdev(s.device.Major, s.device.Minor)
		}
		if s.ours[r.mountID] && (s.listed[r.mountID] || !isPathOnly(r.link)) {
			s.add(t.holder(r.use))
		}
	}
	// As in any scan, a process that is closed to us matters only if it lives where one of the mounts is.
	failure := cmp.Or(links.failure, open.failure)
	if failure != nil && s.Incomplete == nil && (seesMount || !errors.Is(failure, os.ErrPermission)) {
		s.Incomplete = fmt.Errorf("pid %d cannot be inspected: %s", t.pid, failure.Error())
	}
}

func (s *fileSystemScan) add(holder report.Holder) {
	if !slices.Contains(s.Holders, holder) {
		s.Holders = append(s.Holders, holder)
	}
}

// isPathOnly goes by the mode of a link in /proc, which shows whether the file is open for reading or writing.
func isPathOnly(link string) bool {
	info, err := os.Lstat(link)
	return vanished(err) || err == nil && info.Mode().Perm() == 0
}

// ChangesByPath takes a thread's "syscall" file, and reports whether that call changes a file without a descriptor of it.
func ChangesByPath(call string) bool { return isWriting(call) }
