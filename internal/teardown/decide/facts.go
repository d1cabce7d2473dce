// Package decide chooses the next step of removing a mount point. It makes no system call, and reads no clock and
// no environment: all that it knows is in Policy and Facts, and learning more is a step like any other.
//
// A mount can go in three ways. A plain unmount is umount2 without flags: the kernel refuses it while the mount is in
// use, but it propagates, and so may unmount other paths too. A detach is the same with MNT_DETACH. An eviction removes
// the mount point from another mount namespace, which drops every mount on it and propagates nowhere. The last two are
// lazy: they never say busy, so the rules ask for proof that nobody loses anything.
//
// Mounts on top of each other at one path are the layers of a stack. A leaf is a mount with nothing mounted on or in it.
// "Stock" is what an unpatched kubelet or k8s.io/mount-utils does.
package decide

import (
	"time"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Policy is what the caller has asked for and allowed. The zero value is for a persistent volume, without eviction.
type Policy struct {
	// Ephemeral is for a pod's own storage, such as an emptyDir. Any mount there but a disk may go while it is busy. The
	// caller deletes the files.
	Ephemeral bool
	// SubPath is for a subPath's target. A mount there may go while it is busy, unless it is a disk or its server answers.
	SubPath bool
	// Covered is for a mount point that lay hidden beneath the volume's own mount. Stock never gets that far, so no
	// unmount there is excused by stock's doing the same.
	Covered bool
	// Linked is for a mount point that the caller's path is a symlink to. Its layers are unmounted, and the mount point
	// stays.
	Linked bool
	// Evict allows the lazy removals: eviction and detaching.
	Evict bool
	// OneLayer asks for what umount(8) does: the top layer goes, wherever that propagates to, and the mount point stays.
	OneLayer bool
	// Force lets a mount go from under its holders once its server has answered nothing for ForceAfter.
	Force      bool
	ForceAfter time.Duration
	// Confirmed says that a person accepts the loss of unwritten data, so a silent FUSE daemon loses its last mount at
	// once.
	Confirmed bool
	// Silence and LastMountSilence, unless they are 0, replace the constants of package deadline.
	Silence, LastMountSilence time.Duration
}

// Facts is what a removal has learned.
type Facts struct {
	// Path is the mount point, and Volume the top of the tree that it lies in, which may be the same.
	Path, Volume string
	// IsVolume says that the path is one volume's mount point, and no directory that holds several.
	IsVolume bool
	// Removed counts the mounts that have gone.
	Removed int
	// Waited is the time spent on retries. Left is the time to the deadline, and Limit what that was at the start.
	Waited, Left, Limit time.Duration
	// Health holds what Probe found, by the directory that a mount shows.
	Health map[mounttable.Place]health.Result
	// Backlogs holds what AskBacklog found, by file system.
	Backlogs map[mounttable.Device]health.Backlog

	Attempt
}

// Attempt holds the facts that have to be learned again after a mount has been removed, or after a wait.
type Attempt struct {
	Entry Entry
	// Top is the layer that the path shows, if Look could tell without the table.
	Top *mounttable.Mount
	// Sole says that Top is the only layer, and that its unmount will take no child with it.
	Sole bool
	// Delegated says that the top layer has to be unmounted by the caller's mounter or by umount(8), and not by our own
	// system call.
	Delegated bool
	// Point is what ReadTable found. Its Table is nil if the table does not agree with Look.
	Point *mounttable.MountPoint
	// Recalled says that Point comes from a table that was read a moment ago for another mount point, and may be out of
	// date.
	Recalled bool
	// MadeHere holds the IDs of those of Point's mounts that this process made, other than by a bind.
	MadeHere map[int]bool
	// Leaving holds the mount points that earlier calls of this process were still removing when the table was read.
	Leaving map[string]bool
	// Elsewhere is what ReadOtherTables found: the mount tables of the other namespaces.
	Elsewhere *mounttable.Namespaces
	// Holders is what ScanHolders found.
	Holders *holders.Result
	// Refusals holds, by mount ID, the unmounts that left their mount in place.
	Refusals map[int]Refusal
	// Uses holds, by mount ID, what AskIfBusy found.
	Uses map[int]Use
	// Rmdir is the result of trying to remove the mount point.
	Rmdir Outcome
	// Eviction is why Evict failed, and Beneath is why ClearBeneath removed nothing.
	Eviction, Beneath error
}

// Entry is what Look found at the path.
type Entry int

// The states of an entry.
const (
	// Unseen means that Look has not been done yet.
	Unseen Entry = iota
	// Bare means that the path leads to no mount. It may be gone, or have hidden mounts.
	Bare
	Mounted
	// Unaskable means that the lookup failed, as it can on the root of a stale NFS mount.
	Unaskable
)

// Use is the kernel's answer to whether a mount is in use.
type Use int

// The uses.
const (
	NotAsked Use = iota
	Idle
	// Busy is also recorded as a Refusal by the Kernel.
	Busy
	// CouldNotAsk proves nothing.
	CouldNotAsk
)

// Outcome is what Rmdir said.
type Outcome int

// The outcomes.
const (
	Untried Outcome = iota
	// Gone is the proof of success: the kernel removes no entry on which this namespace has a mount, hidden or not.
	Gone
	HasMounts
	NotEmpty
)

// Refusal is an unmount that left its mount in place.
type Refusal struct {
	By  Refuser
	Err error
}

// Refuser says who refused an unmount, which decides what the refusal proves.
type Refuser int

// The refusers.
const (
	// Kernel means EBUSY: the mount, or a copy that would go with it, is in use or has a child.
	Kernel Refuser = iota + 1
	// Mounter means an error from the caller's mounter or from umount(8). Its text proves nothing.
	Mounter
	// Nobody means that the unmount could not be tried.
	Nobody
)
