package mounter

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

const causeHeading = "Likely cause: "

// ExplainFailure adds what mount(8) does not say to the failure of a disk's mount. Any other passes unchanged.
func ExplainFailure(eng *engine.Engine, source string, failure error) error {
	info, err := dirfd.StatTarget(source)
	// A wrapper around our mounter passes on an error that has its explanation, perhaps only as text.
	if err != nil || info.Type != unix.S_IFBLK || strings.Contains(failure.Error(), causeHeading) {
		return failure
	}
	// A disk that has lost its paths blocks a read, and the failure must still reach the caller.
	ctx, cancel := eng.WithTimeout(context.Background(), deadline.Probe)
	defer cancel()
	cause, _ := deadline.Ask(ctx, eng.Guard, "mounter.ExplainFailure", source, func() (string, error) { return diagnose(eng, source, info.Rdev), nil })
	if cause == "" {
		return failure
	}
	return fmt.Errorf("%w\n%s%s", failure, causeHeading, cause)
}

func diagnose(eng *engine.Engine, source string, device uint64) string {
	if mounts := mountsOfDisk(eng, source); len(mounts) > 0 {
		return "" // a file system can be mounted again, so the fault lies elsewhere
	}
	if claimed, _ := holders.Claimed(source); claimed {
		who := cmp.Or(report.NameSome(eng.Holders.OfDevice(device)), "a mount or a process that cannot be seen from here")
		return fmt.Sprintf("%s is in use by %s; release it there, or if multipathd has it, mount the multipath device", report.Quote(source), who)
	}
	if twin := mountedTwinOfXFS(source); twin != nil {
		return fmt.Sprintf("%s has the UUID of %s, which is mounted at %s; mount a clone with the option nouuid", report.Quote(source), twin, report.Quote(twin.Point))
	}
	return ""
}

// mountedTwinOfXFS returns a mount of another disk whose XFS has the UUID of that on source.
func mountedTwinOfXFS(source string) *mounttable.Mount {
	uuid := uuidOfXFS(source)
	if uuid == "" {
		return nil
	}
	mounts, _ := mounttable.ReadFile(mounttable.OwnInfo) // without the table there is no explanation
	seen := map[mounttable.Device]bool{}
	for _, m := range mounts {
		if m.Type == "xfs" && !seen[m.Device] && uuidOfXFS(m.Source) == uuid {
			return &m
		}
		seen[m.Device] = true
	}
	return nil
}

// uuidOfXFS is "" for a device that has no XFS, or cannot be read.
func uuidOfXFS(device string) string {
	const uuidAt, uuidEnd = 32, 48
	if info, err := dirfd.StatTarget(device); err != nil || info.Type != unix.S_IFBLK {
		return ""
	}
	head, _ := dirfd.ReadHead(device, make([]byte, uuidEnd))
	if len(head) < uuidEnd || string(head[:4]) != "XFSB" {
		return ""
	}
	return string(head[uuidAt:])
}
