package mounter

import (
	"context"
	"slices"
	"time"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// CleanupBroken takes layers off path for as long as the one on top is dead or stays silent, and reports whether it took any.
func CleanupBroken(eng *engine.Engine, path string, mounter mount.Interface) (took bool, err error) {
	ctx, options := context.Background(), unmount.Options{DelegateFor: DelegateFor(eng, mounter)}
	for {
		broken, stacked, err := judgeTop(eng, path)
		switch {
		case err != nil || !broken:
			return took, report.PathError("probe", path, err)
		case !stacked:
			err = unmount.Remove(ctx, eng, path, options)
			return took || err == nil, err
		}
		// The layer beneath cannot be asked until this one has gone, and may be in good order.
		if err := unmount.Layer(ctx, eng, path, options); err != nil {
			return took, err
		}
		took = true
	}
}

// judgeTop waits until the mount that path leads to has answered, or has been silent for long enough to be given up.
func judgeTop(eng *engine.Engine, path string) (broken, stacked bool, err error) {
	result, err := probeFor(eng, path, eng.Silence)
	if err != nil || !result.IsDead() && result.Health != report.Hung {
		return false, false, err
	}
	top := result.Mount
	if top == nil {
		return true, false, nil // a stale NFS root can fail even the look that would identify it
	}
	table, err := eng.Mounts.Read()
	if err != nil {
		return false, false, err
	}
	if result.Health == report.Hung && top.IsFUSE() && isLastInSight(table, top) {
		if result, err = probeFor(eng, path, eng.LastMountSilence); err != nil || result.Mount == nil || result.Mount.ID != top.ID {
			return false, false, err
		}
	}
	parent := table.Parent(top)
	return result.IsDead() || result.Health == report.Hung, parent != nil && parent.Point == top.Point, nil
}

func probeFor(eng *engine.Engine, path string, silence time.Duration) (health.Result, error) {
	ctx, cancel := eng.WithTimeout(context.Background(), silence)
	defer cancel()
	return eng.Health.ProbeMountPoint(ctx, path)
}

// isLastInSight reports whether each mount of m's file system goes with m's mount point, as its copies in other views do.
func isLastInSight(table *mounttable.Table, m *mounttable.Mount) bool {
	own, _ := table.PlaceUnder(m)
	return !slices.ContainsFunc(table.Of(m.Device), func(other *mounttable.Mount) bool {
		place, _ := table.PlaceUnder(other)
		return place != own && !dirfd.Within(other.Point, m.Point)
	})
}
