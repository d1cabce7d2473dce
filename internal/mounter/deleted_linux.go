package mounter

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// The kernel adds " (deleted)" to the path of a bind whose source was deleted, and at.Follow passes that on.
// The functions here find such a bind where their counterparts miss it.

// Follow is at.Follow without that mark.
func Follow(path string) (string, error) {
	resolved, err := at.Follow(path)
	unmarked, marked := strings.CutSuffix(resolved, " (deleted)")
	if !marked {
		return resolved, err
	}
	// A file can have such a name too.
	id, err := at.TargetMountID(path)
	if named, missing := at.MountID(unix.AT_FDCWD, resolved); missing == nil && named == id {
		return resolved, err
	}
	return unmarked, err
}

// ProbeMountPoint is health.ProbeMountPoint.
func ProbeMountPoint(ctx context.Context, path string) (health.Result, error) {
	ctx, cancel := deadline.Default(ctx, deadline.Probe)
	defer cancel()
	result, err := health.ProbeMountPoint(ctx, path)
	if err != nil || result.Health != report.NotMounted {
		return result, err
	}
	if found, _ := lookUp(ctx, path); found.mountPoint {
		if m, err := mounttable.Of(unix.AT_FDCWD, found.resolved); err == nil {
			end, _ := ctx.Deadline()
			return health.ProbePath(ctx, found.resolved, m, time.Until(end)), nil
		}
	}
	return result, nil
}

// isBindOfDeleted reports whether path leads to such a bind.
func isBindOfDeleted(path string) bool {
	found, _ := lookUp(context.Background(), path) // a path that cannot be looked up is none
	if !found.mountPoint {
		return false
	}
	marked, _ := at.Follow(path)
	return marked == found.resolved+" (deleted)"
}
