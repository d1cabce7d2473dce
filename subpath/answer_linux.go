package subpath

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

const (
	// A volume that answers nothing for so long is hung.
	longestSilence = 20 * time.Second
	// One directory can hang in a volume that answers, as when something else is mounted on it.
	longestStep = 2 * time.Minute
)

const (
	opStep   deadline.Op = "subpath.whileAnswered"
	opStatfs deadline.Op = "subpath.answers"
)

// whileAnswered runs work on path for as long as its volume answers. The kubelet calls it from the pod's
// worker, which cannot begin to delete the pod meanwhile. Work that is abandoned runs on, and finds its context ended.
// Calls for one path take turns, or two would find a target bare and stack their binds.
func whileAnswered(volume, path string, work func(context.Context) error) error {
	eng := engine.Default()
	noAnswer := func(what string, limit time.Duration) error {
		return fmt.Errorf("%s gave no answer within %v; its file system may be hung: %w", report.Quote(what), limit, context.DeadlineExceeded)
	}
	ctx, stop := eng.Watch(context.Background(), deadline.Probe, func(ctx context.Context) error {
		switch {
		case !answers(ctx, eng.Guard, volume):
			return noAnswer(volume, longestSilence)
		case eng.BlockedFor(opStep, path) > longestStep:
			return noAnswer(path, longestStep)
		}
		return nil
	})
	defer stop()
	return eng.Run(ctx, opStep, path, func() error { return work(ctx) })
}

// answers counts silence across calls. The volume need not be a mount point, as a hostPath seldom is.
func answers(ctx context.Context, guard *deadline.Guard, volume string) bool {
	ctx, cancel := guard.WithTimeout(ctx, longestSilence-guard.BlockedFor(opStatfs, volume))
	defer cancel()
	_, err := deadline.Ask(ctx, guard, opStatfs, volume, func() (struct{}, error) {
		// No cache answers this, and an error is an answer too.
		_ = unix.Statfs(volume, new(unix.Statfs_t))
		return struct{}{}, nil
	})
	return err == nil
}
