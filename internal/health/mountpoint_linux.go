package health

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// found is the result of looking for a mount. If there is one to probe, health is empty.
type found struct {
	health  report.Health
	path    string
	mountID int
}

var lookups = deadline.Group[found]{ReadOnly: true}

// ProbeMountPoint probes whatever is mounted at a path, until the context's deadline or for deadline.Probe.
func ProbeMountPoint(ctx context.Context, path string) (report.Health, error) {
	clean, err := at.Clean(path)
	if err != nil {
		return report.Unknown, err
	}
	ctx, cancel := deadline.Default(ctx, deadline.Probe)
	defer cancel()
	mount, err := lookups.Do(ctx, clean, func() (found, error) { return find(clean) })
	if err != nil || mount.health != "" {
		return mount.health, err
	}
	end, _ := ctx.Deadline()
	result := ProbePath(ctx, mount.path, mount.mountID, time.Until(end))
	if errors.Is(result.Cause, context.Canceled) || errors.Is(result.Cause, deadline.ErrTooManyBlocked) {
		return report.Unknown, result.Cause
	}
	return result.Health, nil
}

func find(path string) (found, error) {
	if target, err := at.Follow(path); err == nil && target != "/" {
		path = target
	}
	e, err := at.Open(path)
	if err == nil {
		defer e.Close()
		var id int
		var mounted bool
		if id, mounted, err = e.Mounted(); mounted {
			return found{path: e.Path, mountID: id}, nil
		}
	}
	switch {
	case errors.Is(err, unix.ESTALE):
		return found{health: report.Dead}, nil
	case err != nil && !errors.Is(err, unix.ENOENT):
		return found{}, err
	}
	// A mount that the table lists and the path does not lead to is hidden, and cannot be asked.
	resolved, err := at.Resolve(path)
	if err != nil {
		return found{}, err
	}
	table, err := mounttable.Read()
	if err != nil {
		return found{}, err
	}
	for _, m := range table.Under(resolved) {
		if m.Point == resolved {
			return found{health: report.Unknown}, nil
		}
	}
	return found{health: report.NotMounted}, nil
}
