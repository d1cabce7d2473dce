package emptydir

import (
	"context"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

func tearDown(ctx context.Context, dir string, chosen options) error {
	observer := report.NewObserver(chosen.observe)
	defer observer.Stop()
	return unmount.RemoveTree(ctx, engine.Default(), dir, unmount.TreeOptions{Options: unmount.Options{
		DelegateFor: mounter.DelegateFor(engine.Default(), chosen.mounter),
		Ephemeral:   true,
		Observer:    observer,
	}})
}
