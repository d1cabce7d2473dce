// Package rmtree deletes a directory tree without ever leaving its mount or following a symlink.
//
// It works by descriptors, so a path that changes during the walk cannot lead it elsewhere.
// It holds a few dozen of them at any depth, and a bounded part of any listing.
package rmtree

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Options says what a deletion does besides deleting.
type Options struct {
	// Unmount is given each mount point, from several goroutines. It returns nil if it removed the entry,
	// and report.ErrNotEmpty if it only removed the mounts, so that the walk goes on beneath them.
	Unmount func(dirfd.Entry) error
	*Progress
}

// Progress can be read while a deletion runs.
type Progress struct {
	// Removed counts the entries that are deleted.
	Removed atomic.Int64
	// Listings counts the reads of directories. The way down a deep tree is progress too, and removes nothing.
	Listings atomic.Int64
}

const (
	// A tree that is still being written to needs a round for each time that it refills.
	maxRounds = 200
	// Other processes' changes can spoil a round, so one that removes nothing is not yet the end.
	maxIdleRounds = 20
	maxWorkers    = 4
)

// Remove deletes the entry and all that is under it. What it cannot remove it reports, after removing the rest.
func Remove(ctx context.Context, top dirfd.Entry, options Options) error {
	d := &deletion{ctx: ctx, top: top, Options: options, stuck: map[string]error{}, spareWorkers: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxWorkers))}
	idle := 0
	for range maxRounds {
		before := d.Removed.Load()
		d.failures = report.Failures{}
		gone := newWalker(d, top.Dir, nil).remove(top.Name)
		if d.caught.Load().Resume(); gone {
			return nil
		}
		if ctx.Err() != nil {
			return report.PathError("remove", top.Path, context.Cause(ctx))
		}
		if d.Removed.Load() > before {
			continue
		}
		if err := d.failures.Err(); err != nil {
			return err
		}
		if idle++; idle == maxIdleRounds {
			break
		}
	}
	d.failures.Add(report.PathError("remove", top.Path, fmt.Errorf("%w: a process keeps changing it", unix.ENOTEMPTY)))
	return d.failures.Err()
}

// deletion is what the walkers of one Remove share.
type deletion struct {
	Options
	ctx          context.Context
	top          dirfd.Entry
	spareWorkers chan struct{}
	// caught is a spare worker's panic.
	caught atomic.Pointer[deadline.Panic]

	mu       sync.Mutex
	failures report.Failures
	// stuck remembers the mounts that were busy or did not answer, so that later rounds do not wait for them again.
	stuck map[string]error
}

func (d *deletion) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failures.Add(err)
}

type outcome int

const (
	removed outcome = iota
	// kept means that the entry is still there, and that any failure has been recorded.
	kept
	// enter means that the entry is a directory that has to be emptied.
	enter
)

func (d *deletion) unmount(e dirfd.Entry) outcome {
	d.mu.Lock()
	err := d.stuck[e.Path]
	d.mu.Unlock()
	if err == nil {
		err = d.Unmount(e)
	}
	switch {
	case err == nil:
		d.Removed.Add(1)
		return removed
	case errors.Is(err, report.ErrNotEmpty):
		return enter
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, unix.EBUSY) || errors.Is(err, report.ErrPending) || errors.Is(err, context.DeadlineExceeded) {
		d.stuck[e.Path] = err
	}
	d.failures.Add(err)
	return kept
}
