package subpath

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/report"
)

const (
	// A volume that answers nothing for so long is hung.
	longestSilence = 20 * time.Second
	// One directory can hang in a volume that answers, as when something else is mounted on it.
	longestStep = 2 * time.Minute
)

var (
	// steps take turns on one path, or two would find a target bare and stack their binds.
	steps     deadline.Group[error]
	questions = deadline.Group[struct{}]{ReadOnly: true}
)

// whileAnswered runs work on path for as long as its volume answers. The kubelet calls it from the pod's
// worker, which cannot begin to delete the pod meanwhile. Work that is abandoned runs on, and finds its context ended.
func whileAnswered(volume, path string, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	giveUp := func(what string, limit time.Duration) {
		stop(fmt.Errorf("%s gave no answer within %v; its file system may be hung: %w", report.Quote(what), limit, context.DeadlineExceeded))
	}
	watch := time.AfterFunc(deadline.Probe, func() {
		for ctx.Err() == nil {
			switch {
			case !answers(ctx, volume):
				giveUp(volume, longestSilence)
			case steps.BlockedFor(path) > longestStep:
				giveUp(path, longestStep)
			}
			deadline.Sleep(ctx, deadline.Probe)
		}
	})
	defer watch.Stop()
	outcome, abandoned := steps.Do(ctx, path, func() (error, error) { return work(ctx), nil })
	if abandoned != nil {
		return abandoned
	}
	return outcome
}

// answers counts silence across calls. The volume need not be a mount point, as a hostPath seldom is.
func answers(ctx context.Context, volume string) bool {
	ctx, cancel := context.WithTimeout(ctx, longestSilence-questions.BlockedFor(volume))
	defer cancel()
	_, err := questions.Do(ctx, volume, func() (struct{}, error) {
		// No cache answers this, and an error is an answer too.
		_ = unix.Statfs(volume, new(unix.Statfs_t))
		return struct{}{}, nil
	})
	return err == nil
}
