package health

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// lookup is the result of looking for a mount. If there is one to probe, health is empty.
type lookup struct {
	health report.Health
	path   string
	mount  *mounttable.Mount
}

// ProbeMountPoint probes whatever is mounted at a path, until the context's deadline or for deadline.Probe.
func (p *Prober) ProbeMountPoint(ctx context.Context, path string) (Result, error) {
	clean, err := dirfd.Clean(path)
	if err != nil {
		return Result{Health: report.Unknown}, err
	}
	ctx, cancel := p.guard.WithDefaultTimeout(ctx, deadline.Probe)
	defer cancel()
	mount, err := deadline.Ask(ctx, p.guard, "health.ProbeMountPoint", clean, func() (lookup, error) { return p.lookUp(clean) })
	switch {
	case err != nil:
		return Result{Health: report.Unknown}, err
	case mount.health == report.Dead:
		return Result{Health: report.Dead, Cause: unix.ESTALE, Permanent: true}, nil
	case mount.health != "":
		return Result{Health: mount.health}, nil
	}
	left, _ := deadline.Left(ctx)
	result := p.probe(ctx, mount.mount, Wait{Limit: left}, byPath(mount.path, mount.mount))
	if errors.Is(result.Cause, context.Canceled) {
		return result, result.Cause
	}
	return result, nil
}

func (p *Prober) lookUp(path string) (lookup, error) {
	if target, err := dirfd.Follow(path); err == nil && target != "/" {
		path = target
	}
	e, err := dirfd.Open(path)
	if err == nil {
		defer e.Close()
		var mounted bool
		if _, mounted, err = e.Mounted(); mounted {
			// This fails for a mount that has just gone, and for another namespace's.
			if m, err := p.mounts.Recall(e); err == nil && m.ID != e.DirMount {
				return lookup{path: e.Path, mount: m}, nil
			}
			if _, mounted, err = e.Mounted(); mounted {
				return lookup{health: report.Unknown}, nil
			}
		}
	}
	switch {
	case errors.Is(err, unix.ESTALE):
		return lookup{health: report.Dead}, nil
	case err != nil && !errors.Is(err, unix.ENOENT):
		return lookup{}, err
	}
	// A mount that the table lists and the path does not lead to is hidden, and cannot be asked.
	resolved, err := dirfd.Resolve(path)
	if err != nil {
		return lookup{}, err
	}
	table, err := p.mounts.Read()
	if err != nil {
		return lookup{}, err
	}
	for _, m := range table.Under(resolved) {
		if m.Point == resolved {
			return lookup{health: report.Unknown}, nil
		}
	}
	return lookup{health: report.NotMounted}, nil
}
