// Package wake frees a stock kubelet that waits in a silent FUSE or NFS mount of a deleted pod.
//
// Taking such a mount away does not end a call that already waits in it. MNT_FORCE does, but it ends every other call
// into the same file system too, through whichever mount, and a write that it ends is lost. So a Waker gathers Facts,
// Decide says whether that can harm anybody, and only then is the file system forced. Nothing is unmounted here.
package wake

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Facts is what is known of one file system. What has not been gathered never allows a force.
type Facts struct {
	// Type is the file system's type, as the mount table has it.
	Type string
	// Silent is how long it has answered nothing since the last of its pods was deleted, and Grace how long it has to.
	Silent, Grace time.Duration
	// KubeletWaits says that a thread of the kubelet, or of a mount(8) or umount(8) that it runs, is blocked in it.
	KubeletWaits bool
	// Unknown says why some fact could not be had.
	Unknown error

	// Searched says that Mounts, Containers and Holders have been looked for.
	Searched bool
	// Mounts lists its mounts in every namespace.
	Mounts []Mount
	// Containers lists the processes that are left of the deleted pods' containers.
	Containers []string
	// Holders lists who holds a file of it, apart from the kubelet and those who only ask whether it answers.
	Holders []string
	// Looks has an entry for each time that its pending writes were looked for.
	Looks []Writes
}

// Mount is one mount of the file system, and whose it is.
type Mount struct {
	// Where is its path, quoted, with a process that sees it there if it is in another namespace.
	Where string
	// Pod is the UID of a pod that uses it. It is empty for a mount that is no pod's.
	Pod     string
	Deleted bool
}

// Writes is what one look found that the server has not got yet.
type Writes struct {
	// DirtyFiles counts the files with changes that the kernel has not sent.
	DirtyFiles int
	// Requests describes those that are under way and may change something.
	Requests []string
}

// Condition is one of the things that must hold before a file system is forced. Its value is fit for a metric's label.
type Condition string

// The conditions, in the order in which they are checked.
const (
	SilentForGrace  Condition = "silent-for-grace"
	KubeletBlocked  Condition = "kubelet-blocked"
	CanBeForced     Condition = "can-be-forced"
	AllKnown        Condition = "all-known"
	OnlyDeletedPods Condition = "only-deleted-pods"
	NothingDirty    Condition = "nothing-dirty"
	ContainersEnded Condition = "containers-ended"
	NoOtherUser     Condition = "no-other-user"
)

// Verdict names the first condition that fails. The zero value allows a force.
type Verdict struct {
	Fails Condition
	// Reason says how it fails, and Action, a sentence, what a person can do about it.
	Reason, Action string
}

// A write is on no list for a moment as it moves from the page cache to a request, so one look is not enough.
const looksNeeded = 2

var conditions = []struct {
	name Condition
	// failure returns "" if the condition holds.
	failure func(Facts) string
	action  string
}{
	{SilentForGrace, Facts.tooSoon, "Wait, or bring its server back."},
	{KubeletBlocked, Facts.kubeletFree, "If the pod stays, look in its driver's log."},
	{CanBeForced, Facts.noLever, "Bring its server back, or restart the kubelet once the mount is gone."},
	{AllKnown, Facts.unknown, "Put that right, or bring the server back."},
	{OnlyDeletedPods, Facts.livePods, "Bring its server back, or delete those pods too."},
	{NothingDirty, Facts.pendingWrites, "Bring its server back, so that the data is saved."},
	{ContainersEnded, Facts.runningContainers, "Stop those containers, or bring the server back."},
	{NoOtherUser, Facts.otherUsers, "End that use, or bring the server back."},
}

// Decide is pure.
func Decide(f Facts) Verdict {
	for _, c := range conditions {
		if reason := c.failure(f); reason != "" {
			return Verdict{Fails: c.name, Reason: reason, Action: c.action}
		}
	}
	return Verdict{}
}

func (f Facts) tooSoon() string {
	if f.Silent > 0 && f.Silent >= f.Grace {
		return ""
	}
	return fmt.Sprintf("it has been silent for %s of %s", f.Silent.Round(time.Second), f.Grace)
}

func (f Facts) kubeletFree() string {
	if f.KubeletWaits || f.Unknown != nil {
		return ""
	}
	return "no thread of the kubelet is blocked in it"
}

// noLever leaves out Ceph, where a force drops writes that cannot be seen from here, and SMB, where it ends no call for sure.
func (f Facts) noLever() string {
	if isFUSE(f.Type) || isNFS(f.Type) {
		return ""
	}
	return "only FUSE and NFS can be forced safely, and this is " + report.Quote(f.Type)
}

func (f Facts) unknown() string {
	switch {
	case f.Unknown != nil:
		return "it is not known whether a force would harm anybody: " + f.Unknown.Error()
	case !f.Searched || len(f.Looks) < looksNeeded:
		return "its users and its pending writes have not been looked for"
	}
	return ""
}

func (f Facts) livePods() string {
	var pods []string
	for _, m := range f.Mounts {
		if m.Pod != "" && !m.Deleted {
			pods = append(pods, report.Quote(m.Pod))
		}
	}
	return listed("a force would also fail the calls of pods that are not deleted: ", pods)
}

func (f Facts) pendingWrites() string {
	var pending []string
	for _, look := range f.Looks {
		if pending = append(pending, look.Requests...); look.DirtyFiles > 0 {
			pending = append(pending, "a change that the kernel has not sent")
		}
	}
	return listed("a force could lose a pending write: ", pending)
}

func (f Facts) runningContainers() string {
	return listed("a container of a deleted pod has not ended: ", f.Containers)
}

func (f Facts) otherUsers() string {
	users := slices.Clone(f.Holders)
	for _, m := range f.Mounts {
		if m.Pod == "" {
			users = append(users, "the mount at "+m.Where)
		}
	}
	return listed("a force would also hit ", users)
}

// listed returns "" for no items. It names only a few, since the text ends up in an Event.
func listed(lead string, items []string) string {
	const most = 3
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	switch {
	case len(items) == 0:
		return ""
	case len(items) > most:
		return fmt.Sprintf("%s%s and %d more", lead, strings.Join(items[:most], ", "), len(items)-most)
	}
	return lead + strings.Join(items, ", ")
}

func isFUSE(fsType string) bool { return (&mounttable.Mount{Type: fsType}).IsFUSE() }
func isNFS(fsType string) bool  { return fsType == "nfs" || fsType == "nfs4" }
