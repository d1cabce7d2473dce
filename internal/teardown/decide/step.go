package decide

import (
	"errors"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Op is a kind of step.
type Op string

// The steps that learn.
const (
	// Look asks the kernel what is on the entry, without the table.
	Look      Op = "look"
	ReadTable Op = "read the table"
	// ReadOtherTables reads the mount tables of the other namespaces.
	ReadOtherTables Op = "read the other tables"
	ScanHolders     Op = "scan for holders"
	// Probe asks a file system whether it answers.
	Probe Op = "probe"
	// AskBacklog asks whether a FUSE daemon that answers is behind with its work.
	AskBacklog Op = "ask for the backlog"
	// AskIfBusy asks the kernel whether mounts are in use, without unmounting them. The answer leaves out their copies
	// in other namespaces.
	AskIfBusy Op = "ask if busy"
)

// The steps that act.
const (
	// Unmount is a plain unmount, which the kernel refuses if the mount is in use.
	Unmount Op = "unmount"
	// Detach is a lazy unmount.
	Detach Op = "detach"
	// Evict removes the mount point from under all its mounts.
	Evict Op = "evict"
	Rmdir Op = "rmdir"
	// ClearBeneath removes the mounts and the empty directories that the volume was mounted over.
	ClearBeneath Op = "clear beneath"
)

// The other steps.
const (
	Wait Op = "wait"
	Done Op = "done"
	Fail Op = "fail"
	// LetCatchUp waits for a FUSE daemon that has just answered late, after which it counts as having no backlog.
	LetCatchUp Op = "let catch up"
)

// Step is what to do next. The zero value is no step.
type Step struct {
	Op Op
	// Targets holds the mounts to unmount or to ask about, or the one to detach or probe.
	// For Evict it holds the disks that lose their last mount.
	Targets []Target
	// Stacked says that the Targets of an Unmount are layers from the top down, so each needs the one before it gone.
	Stacked bool
	// For is the time limit of Wait, LetCatchUp, Probe, AskBacklog and ScanHolders.
	For time.Duration
	// EveryHolder marks a ScanHolders that must not stop at the first holder.
	EveryHolder bool
	// WaitsForDaemon marks a step that is taken because a FUSE daemon has not answered.
	WaitsForDaemon bool
	// Err is the reason for Fail.
	Err error
}

// Target is a mount that a step is about.
type Target struct {
	*mounttable.Mount
	// Reach holds the copies that its unmount will take with it by propagation. It is nil where the rule needed no table.
	Reach *mounttable.Reach
	// FromBeneath marks the lowest layer of a stack, which is to go from under the others.
	FromBeneath bool
	// AsStock marks a top layer that may be another path's too, and goes only because no safer way is left.
	AsStock bool
	// Direct asks for our own system call, because the caller's mounter or umount(8) would hang or fail on this mount.
	Direct bool
}

var (
	// ErrNotMounted means that a OneLayer removal found no mount on the path.
	ErrNotMounted = errors.New("not mounted")
	// ErrFilesBeneath ends an Ephemeral removal whose mounts can only go after the files beneath them.
	ErrFilesBeneath = errors.New("files lie beneath the mount point, and only an empty one can be evicted")

	errUnlisted    = errors.New("the kernel has a mount there that this process's mount table does not list; it may be another namespace's")
	errEvictionOff = errors.New("eviction is off (UNSTICK_EVICT=off)")
	errOneLayer    = errors.New("only one layer is to go")
	errLinked      = errors.New("the path is a symlink to it")
	errCouldNotAsk = errors.New("the kernel could not be asked whether it is in use")
	errNotRead     = errors.New("the other namespaces have not been read")
)

func fail(err error) Step { return Step{Op: Fail, Err: err} }
