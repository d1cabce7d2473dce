package holders

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Extent says how much a caller needs to know.
type Extent int

// The extents.
const (
	// AnyHolder lets the scan stop soon after it has found one.
	AnyHolder Extent = iota
	EveryHolder
)

// On finds who holds the mounts on the places, or their descendants, in every namespace. Those are the mounts that
// evicting the places would drop. The scan begins after the call does, since an older one proves nothing.
func On(ctx context.Context, places map[mounttable.Place]bool, extent Extent) Result {
	q := &query{places: places, extent: extent, done: make(chan struct{})}
	queue.Lock()
	if queue.waiting = append(queue.waiting, q); !queue.running {
		queue.running = true
		go serve()
	}
	queue.Unlock()
	result := q.answer(ctx)
	result.Incomplete = cmp.Or(BlindSpot(), result.Incomplete)
	return result
}

// OnEach is On for many places in a table that the caller has read. It is for a report, and no proof: processes that
// /proc does not list go unmentioned, and so do mounts that are newer than the table.
func OnEach(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) Result {
	q := &query{places: places, extent: EveryHolder, done: make(chan struct{})}
	go scan([]*query{q}, func() (*views, error) { return viewsBeside(own) })
	return q.answer(ctx)
}

// query is a question that waits for a pass over /proc, or is being answered by one.
type query struct {
	places map[mounttable.Place]bool
	extent Extent
	done   chan struct{}
	// result belongs to the pass until done is closed.
	result Result
	// abandoned says that the caller has stopped waiting.
	abandoned atomic.Bool
}

// queue holds the queries that wait for the next pass. One goroutine answers them, all that have come at once.
var queue struct {
	sync.Mutex
	waiting []*query
	running bool
}

// A crowd of callers does not arrive in the same microsecond.
const gathering = 5 * time.Millisecond

var errUnfinished = errors.New("the scan for holders has not finished")

func (q *query) answer(ctx context.Context) Result {
	select {
	case <-q.done:
		return q.result
	case <-ctx.Done():
		q.abandoned.Store(true)
		return Result{Incomplete: errUnfinished, Unfinished: true}
	}
}

func serve() {
	for {
		time.Sleep(gathering)
		queue.Lock()
		queries := queue.waiting
		queue.waiting, queue.running = nil, len(queries) > 0
		queue.Unlock()
		if len(queries) == 0 {
			return
		}
		scan(queries, func() (*views, error) { return viewReads.Do(context.Background(), "", readViews) })
	}
}

// finish ends those of the queries that are answered or abandoned, and returns the others.
func finish(queries []*query, answered func(*query) bool) (open []*query) {
	for _, q := range queries {
		if answered(q) || q.abandoned.Load() {
			close(q.done)
		} else {
			open = append(open, q)
		}
	}
	return open
}
