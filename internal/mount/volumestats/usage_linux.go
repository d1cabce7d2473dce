package volumestats

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/blockdev"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Of returns the sizes and the health of the volume at path. It implements mountutil.Stats.
func Of(ctx context.Context, eng *engine.Engine, path string) (Usage, error) {
	result, err := mounter.ProbePatiently(ctx, eng, path)
	switch {
	case err != nil:
		return Usage{Health: report.Unknown}, report.PathError("measure", path, err)
	case result.Health == report.NotMounted:
		return ofBarePath(eng, path)
	case result.Health == report.Dead, result.Health == report.Hung:
		return sick(result), nil
	case result.Mount == nil:
		return Usage{Health: report.Unknown}, nil // the path shows another file system than the hidden one
	}
	patient, cancel := mounter.Patiently(ctx, eng)
	defer cancel()
	usage, err := deadline.Ask(patient, eng.Guard, "volumestats.Of", strconv.Itoa(result.Mount.ID), func() (Usage, error) {
		return measure(eng, path, result.Mount)
	})
	switch {
	case deadline.Passed(err):
		// It has just answered the probe, so it is not silent.
		return Usage{Health: result.Health, Cause: fmt.Sprintf("%s cannot be measured: no answer to statfs", result.Mount)}, nil
	case err != nil:
		return Usage{Health: report.Unknown}, report.PathError("measure", path, err)
	case usage.Health == "":
		usage.Health = result.Health
	}
	return usage, nil
}

func ofBarePath(eng *engine.Engine, path string) (Usage, error) {
	usage := Usage{Health: report.NotMounted, Cause: "nothing is mounted at " + report.Quote(path)}
	exists, err := mounter.Exists(eng, path)
	if err == nil && !exists {
		err = &os.PathError{Op: "measure", Path: path, Err: unix.ENOENT}
	}
	return usage, err
}

func sick(result health.Result) Usage {
	what := "the file system"
	if result.Mount != nil {
		what = result.Mount.String()
	}
	cause := fmt.Sprintf("%s is %s: %v", what, result.Health, result.Cause)
	if result.IsFailing() {
		cause += "; it still answers, so this may pass"
	}
	return Usage{Health: result.Health, Cause: cause}
}

// measure leaves Health empty unless it finds more than the probe did.
func measure(eng *engine.Engine, path string, mounted *mounttable.Mount) (Usage, error) {
	table, err := eng.Mounts.Read()
	if err != nil {
		return Usage{}, err
	}
	var st unix.Statfs_t
	failure := health.Statfs(path, mounted, &st)
	info, _ := dirfd.StatTarget(path) // what cannot be looked at is no device
	m := table.ByID(mounted.ID)
	// The figures of whatever lies beneath must not pass for the volume's.
	if id, err := dirfd.TargetMountID(path); err != nil || id != mounted.ID || m == nil {
		return Usage{}, errors.New("the mount went while it was being measured")
	}
	switch {
	case info.Type == unix.S_IFBLK:
		return ofDevice(info.Rdev), nil
	case errors.Is(failure, unix.ENOSYS), errors.Is(failure, unix.EOPNOTSUPP), errors.Is(failure, unix.EACCES):
		return Usage{Cause: health.ReadOnlyAfterErrors(m)}, nil // it works, and keeps its figures to itself
	case failure != nil:
		return Usage{Cause: fmt.Sprintf("%s cannot be measured: %v", m, failure)}, nil
	}
	usage := figures(&st)
	usage.Cause = health.ReadOnlyAfterErrors(m)
	return usage, nil
}

func figures(st *unix.Statfs_t) Usage {
	block := uint64(st.Frsize)
	return Usage{
		TotalBytes: amount(st.Blocks, block), AvailableBytes: amount(st.Bavail, block), UsedBytes: amount(used(st.Blocks, st.Bfree), block),
		TotalInodes: amount(st.Files, 1), FreeInodes: amount(st.Ffree, 1), UsedInodes: amount(used(st.Files, st.Ffree), 1),
	}
}

// unknown is the -1 with which a file system, such as CephFS, says that it has no such figure.
const unknown = math.MaxUint64

// used allows for a store without a limit, which may claim more free than it has.
func used(total, free uint64) uint64 {
	if total == unknown {
		return unknown
	}
	return total - min(free, total)
}

// amount is 0 for an unknown count, and otherwise at most what an int64 holds.
func amount(count, unit uint64) int64 {
	if count == unknown {
		return 0
	}
	if high, low := bits.Mul64(count, unit); high == 0 && low <= math.MaxInt64 {
		return int64(low)
	}
	return math.MaxInt64
}

// ofDevice measures a block volume, for which statfs would describe /dev.
func ofDevice(device uint64) Usage {
	const sectorSize = 512
	sectors, err := strconv.ParseInt(blockdev.Attribute(device, "size"), 10, 64)
	if err != nil && !blockdev.Available() {
		return Usage{Health: report.Unknown}
	}
	if sectors == 0 {
		return Usage{Health: report.Dead, Cause: fmt.Sprintf("block device %d:%d is gone, or has no size", unix.Major(device), unix.Minor(device))}
	}
	return Usage{TotalBytes: sectors * sectorSize}
}
