// Package decide chooses the next step of removing a mount point. It makes no system call, and reads no clock and
// no environment: all that it knows is in Policy and Facts, and learning more is a step like any other.
package decide

import (
	"time"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Policy is what the caller has asked for and allowed. The zero value is for a persistent volume, without eviction.
type Policy struct {
	// Ephemeral is for a pod's own storage. What is no disk may go while it is busy, and the caller deletes the files.
	Ephemeral bool
	// SubPath is for a subPath's target. What has neither a disk nor a server that answers may go while it is busy.
	SubPath bool
	// Covered is for a mount point that the volume was mounted over. Stock never gets that far, so nothing is presumed there.
	Covered bool
	// Linked is for a mount point that the caller's path is a symlink to. It is not the caller's, and only its stack goes.
	Linked bool
	// Evict allows what never says busy: an eviction, and a lazy unmount.
	Evict bool
	// OneLayer is umount(8): the top layer goes, wherever that propagates to, and the mount point stays.
	OneLayer bool
	// Force lets a mount go from under its holders once its server has answered nothing for ForceAfter.
	Force      bool
	ForceAfter time.Duration
	// Confirmed lets a silent FUSE daemon lose its last mount at once.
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

// Attempt holds the facts that a removed mount, or a wait, makes stale.
type Attempt struct {
	Entry Entry
	// Top is the layer that the path shows, if Look could tell without the table.
	Top *mounttable.Mount
	// Sole says that Top sits directly on the entry, and that its unmount will take no child with it.
	Sole bool
	// Delegated says that the caller's mounter, or umount(8), has to unmount the top layer.
	Delegated bool
	// Point is what ReadTable found. Its Table is nil if the table does not agree with Look.
	Point *mounttable.MountPoint
	// Recalled says that Point comes from a table that was read a moment ago, for another mount point of the volume.
	Recalled bool
	// MadeHere holds the IDs of those of Point's mounts that this process made, other than by a bind.
	MadeHere map[int]bool
	// Leaving holds the mount points on which earlier calls of this process were at work when the table was read.
	Leaving map[string]bool
	// Elsewhere is what ReadWorld found: the other namespaces, without our own table.
	Elsewhere *mounttable.World
	Holders   *holders.Result
	// Refusals holds, by mount ID, the unmounts that left their mount in place.
	Refusals map[int]Refusal
	// Uses holds, by mount ID, what AskIfBusy found.
	Uses  map[int]Use
	Rmdir Outcome
	// Eviction is why Evict failed, and Beneath is why ClearBeneath removed nothing.
	Eviction, Beneath error
}

// Entry is what Look found at the path.
type Entry int

// The states of an entry.
const (
	Unseen Entry = iota
	// Bare means that the path leads to no mount. It may be gone, or have hidden mounts.
	Bare
	Mounted
	// Unaskable means that the lookup failed, as it can on the root of a stale NFS mount.
	Unaskable
)

// Use is the kernel's word on whether a mount is in use.
type Use int

// The uses.
const (
	NotAsked Use = iota
	Idle
	// Busy comes with a Refusal by the Kernel.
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

// Refuser says how much a Refusal proves.
type Refuser int

// The refusers.
const (
	// Kernel is EBUSY: the mount, or a copy that would go with it, is in use or has a child.
	Kernel Refuser = iota + 1
	// Mounter is a delegate's error, whose text is no evidence of anything.
	Mounter
	// Nobody means that the unmount could not be tried.
	Nobody
)
