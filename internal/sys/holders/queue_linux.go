package holders

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Scanner reads /proc for holders. Callers who come at the same time share one pass.
type Scanner struct {
	guard  *deadline.Guard
	mounts *mounttable.Reader

	mu sync.Mutex
	// waiting holds the queries for the next pass. While serving is set, one goroutine answers them.
	waiting []*query
	serving bool
}

// NewScanner returns a Scanner.
func NewScanner(guard *deadline.Guard, mounts *mounttable.Reader) *Scanner {
	return &Scanner{guard: guard, mounts: mounts}
}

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
func (s *Scanner) On(ctx context.Context, places map[mounttable.Place]bool, extent Extent) Result {
	q := &query{places: places, extent: extent, done: make(chan struct{})}
	s.mu.Lock()
	if s.waiting = append(s.waiting, q); !s.serving {
		s.serving = true
		go s.serve()
	}
	s.mu.Unlock()
	result := q.answer(ctx)
	result.Incomplete = cmp.Or(BlindSpot(), result.Incomplete)
	return result
}

// OnEach is On for many places in a table that the caller has read. It is for a report, and no proof: processes that
// /proc does not list go unmentioned, and so do mounts that are newer than the table.
func (s *Scanner) OnEach(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) Result {
	q := &query{places: places, extent: EveryHolder, done: make(chan struct{})}
	go s.scan([]*query{q}, func() (*views, error) { return s.viewsBeside(own) })
	return q.answer(ctx)
}

// query is a question that waits for a pass over /proc, or is being answered by one.
type query struct {
	places map[mounttable.Place]bool
	extent Extent
	done   chan struct{}
	// result and caught belong to the pass until done is closed.
	result Result
	caught *deadline.Panic
	// abandoned says that the caller has stopped waiting.
	abandoned atomic.Bool
}

// A crowd of callers does not arrive in the same microsecond.
const gathering = 5 * time.Millisecond

var errUnfinished = errors.New("the scan for holders has not finished")

func (q *query) answer(ctx context.Context) Result {
	select {
	case <-q.done:
		q.caught.Resume()
		return q.result
	case <-ctx.Done():
		q.abandoned.Store(true)
		return Result{Incomplete: errUnfinished, Unfinished: true}
	}
}

func (s *Scanner) serve() {
	for {
		s.guard.Sleep(context.Background(), gathering)
		s.mu.Lock()
		queries := s.waiting
		s.waiting, s.serving = nil, len(queries) > 0
		s.mu.Unlock()
		if len(queries) == 0 {
			return
		}
		s.scan(queries, func() (*views, error) { return s.readViews(context.Background()) })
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
