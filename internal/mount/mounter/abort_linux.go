package mounter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// Abort cuts the connection of the mount that path leads to.
func Abort(ctx context.Context, eng *engine.Engine, path string) error {
	clean, err := dirfd.Clean(path)
	if err != nil {
		return err
	}
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount)
	defer cancel()
	return eng.Run(ctx, "mounter.Abort", clean, func() error { return abort(ctx, eng, clean) })
}

func abort(ctx context.Context, eng *engine.Engine, path string) error {
	found, err := look(path)
	if err != nil {
		return err
	}
	// A directory inside a mount, or one that has lost its mount, must not stand for the file system that holds it.
	if !found.mountPoint || found.resolved == "/" {
		return unmount.ErrNotMounted
	}
	e, err := dirfd.Open(found.resolved)
	if err != nil {
		return err
	}
	defer e.Close()
	m, err := eng.Mounts.Of(e.Dir, e.Name)
	switch {
	case err != nil:
		return err
	case m.ID == e.DirMount:
		return unmount.ErrNotMounted
	case !m.HasServer():
		return fmt.Errorf("%w: %s has no connection to cut", errors.ErrUnsupported, m)
	case ctx.Err() != nil:
		return context.Cause(ctx) // the caller has been told that nothing was cut
	}
	if err := unmount.Abort(e, m.ID); err != nil {
		return err
	}
	// Until our own blocked questions have returned, the caller's next step would still find the mount hung.
	pause := eng.Backoff()
	for m.IsFUSE() && eng.Health.Probe(ctx, e, m, health.Wait{Limit: time.Millisecond}).Health == report.Hung && pause.Wait(ctx, deadline.Probe) {
		continue
	}
	return nil
}
