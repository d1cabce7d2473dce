package mounter

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/report"
)

// patience is how long a server has to answer if the verdict reaches a user, who must not be told that a slow volume is hung.
const patience = 10 * time.Second

// Patiently limits a wait for a server. It ends before ctx does, so that the caller has time to pass on the result.
func Patiently(ctx context.Context, eng *engine.Engine) (context.Context, context.CancelFunc) {
	limit := patience
	if left, limited := deadline.Left(ctx); limited {
		limit = min(limit, left/10*8)
	}
	return eng.WithTimeout(ctx, limit)
}

// ProbePatiently probes the mount at path. If even the way there gives no answer, it counts as hung.
func ProbePatiently(ctx context.Context, eng *engine.Engine, path string) (health.Result, error) {
	if ctx.Err() != nil {
		return health.Result{}, context.Cause(ctx)
	}
	patient, cancel := Patiently(ctx, eng)
	defer cancel()
	result, err := eng.Health.ProbeMountPoint(patient, path)
	if deadline.Passed(err) {
		return health.Result{Health: report.Hung, Cause: errors.New("no answer to a lookup of its path")}, nil
	}
	return result, err
}

// CauseOfDeath returns an error that IsCorruptedMnt accepts if path is the mount point of a dead file system.
// It is nil for one that does not answer within a probe's time.
func CauseOfDeath(ctx context.Context, eng *engine.Engine, path string) error {
	ctx, cancel := eng.WithTimeout(ctx, deadline.Share(ctx, deadline.Probe))
	defer cancel()
	found, err := lookUp(ctx, eng, path)
	if mount.IsCorruptedMnt(err) {
		return &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if !found.mountPoint {
		return nil
	}
	return corruption(path, probe(ctx, eng, found))
}

func probe(ctx context.Context, eng *engine.Engine, found lookup) health.Result {
	result, err := eng.Health.ProbeMountPoint(ctx, found.resolved)
	if deadline.Passed(err) {
		result.Health = report.Hung
	}
	return result // after any other error, as for "/", it is Unknown
}

// corruption has the one form that IsCorruptedMnt accepts in every release: a bare errno in a *os.PathError.
func corruption(path string, result health.Result) error {
	if result.Health != report.Dead {
		return nil
	}
	var errno unix.Errno
	if !errors.As(result.Cause, &errno) || !mount.IsCorruptedMnt(&os.PathError{Err: errno}) {
		errno = unix.EIO
	}
	return &os.PathError{Op: "stat", Path: path, Err: errno}
}
