package health

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Prober asks file systems whether they answer, and remembers the questions that are still open.
type Prober struct {
	guard  *deadline.Guard
	mounts *mounttable.Reader

	mu sync.Mutex
	// servers holds the file systems that have an open question. That question keeps its file system alive,
	// so the device number is not reused meanwhile.
	servers map[mounttable.Device]*server

	backlogs backlogs
	turns    turns
}

// NewProber returns a Prober that has asked nothing yet.
func NewProber(guard *deadline.Guard, mounts *mounttable.Reader) *Prober {
	return &Prober{
		guard: guard, mounts: mounts, servers: map[mounttable.Device]*server{},
		backlogs: backlogs{statfsAnswered: map[mounttable.Device]bool{}, caughtUp: map[mounttable.Device]time.Time{}},
		turns:    turns{fd: -1, probes: map[mounttable.Device]int{}},
	}
}

// server is a file system that has open questions. It need not have a server of its own: a disk can hang too.
type server struct {
	open map[topic]*call
	// nextAnswer is closed when any question is answered, and then replaced.
	lastAnswer time.Time
	nextAnswer chan struct{}
}

// topic is what a question is about: a directory of the file system, and which of the two kinds of question it is.
// The directory counts, because an error can be about one directory: NFS gives ESTALE for a removed one.
type topic struct {
	root   string
	second bool
}

// call is one question, from when it is asked until the kernel returns.
type call struct {
	began  time.Time
	ended  bool
	answer error
	caught *deadline.Panic
}

// One directory can hang while the server answers for the others, so a second directory is asked too.
// Any more wait for an answer, since each open question blocks a thread.
const mostOpenOfAKind = 2

// A question that has been open for this long is joined by one of the other kind.
const slowAnswer = deadline.Probe / 4

// inquiry is one caller's wait for the answer to a topic.
type inquiry struct {
	device mounttable.Device
	topic  topic
	ask    question
	// alternative, if set, is asked when the answer is slow. A server that answers either is not silent.
	alternative question
	by          route

	// own and other are the calls for the two questions, and asked says that this caller began own.
	own, other *call
	asked      bool
}

// waitResult is how an inquiry stands, or how it ended.
type waitResult struct {
	answered bool
	answer   error
	// answersOtherwise says that the server has meanwhile answered the alternative, or about another directory.
	answersOtherwise bool
	// took is how long the question was open, and silent how long the server has answered nothing.
	took, silent time.Duration
}

// await asks only if nobody else is asking. It gives up when the server has been silent for limit,
// counting from whoever asked first, or when ctx ends.
func (p *Prober) await(ctx context.Context, q inquiry, limit time.Duration) waitResult {
	for arrived := p.guard.Now(); ; {
		h, nextAnswer := p.advance(&q, arrived)
		pause := limit - max(h.silent, p.guard.Since(arrived))
		switch {
		case h.answered, ctx.Err() != nil:
			return h
		case h.answersOtherwise:
			// The answer itself may be about to come: when a connection ends, both questions fail.
			pause = min(limit-p.guard.Since(arrived), slowAnswer-h.silent)
		case q.alternative != nil && q.other == nil:
			pause = min(pause, slowAnswer-h.took)
		}
		if pause <= 0 {
			return h
		}
		paused, cancel := p.guard.WithTimeout(ctx, pause)
		select {
		case <-nextAnswer:
		case <-paused.Done():
		}
		cancel()
	}
}

// advance asks what is due, and says how things stand. The channel is closed at the server's next answer.
func (p *Prober) advance(q *inquiry, arrived time.Time) (waitResult, chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.own != nil && q.own.ended {
		q.own.caught.Resume()
		if q.asked || !errors.Is(q.own.answer, errElsewhere) {
			return waitResult{answered: true, answer: q.own.answer, took: p.guard.Since(q.own.began)}, nil
		}
		q.own = nil // the mount through which another caller asked has gone, and ours has not been asked
	}
	s := p.servers[q.device]
	if s == nil {
		s = &server{open: map[topic]*call{}, nextAnswer: make(chan struct{})}
		p.servers[q.device] = s
	}
	// A server that has answered anything since this caller arrived is alive, and may be asked one more first question.
	isFirstKind := !q.topic.second
	hasAnswered := isFirstKind && s.lastAnswer.After(arrived)
	count, oldest := s.openOfKind(q.topic.second)
	if q.own = s.open[q.topic]; q.own == nil && (count < mostOpenOfAKind || hasAnswered) {
		q.own, q.asked = p.start(s, q.device, q.topic, q.by(q.ask)), true
	}
	// A caller who may not ask goes by the oldest question about another directory.
	took := p.guard.Since(cmp.Or(q.own, oldest).began)
	h := waitResult{took: took, silent: took}
	if isFirstKind {
		h.silent = min(took, p.guard.Since(s.lastAnswer))
		h.answersOtherwise = hasAnswered && q.own != nil && s.lastAnswer.After(q.own.began)
	}
	if q.alternative == nil || took < slowAnswer {
		return h, s.nextAnswer
	}
	if q.other == nil {
		if _, q.other = s.openOfKind(true); q.other == nil {
			q.other = p.start(s, q.device, topic{root: q.topic.root, second: true}, q.by(q.alternative))
		}
	}
	// Time in which only one kind was open is no silence, apart from the short start of an inquiry.
	h.silent = min(h.silent, p.guard.Since(q.other.began)+slowAnswer)
	return h, s.nextAnswer
}

func (p *Prober) start(s *server, device mounttable.Device, t topic, ask func() error) *call {
	c := &call{began: p.guard.Now()}
	s.open[t] = c
	go func() {
		var answer error
		caught := deadline.Catch(func() { answer = ask() })
		p.noteAnswer(device, t, c.began, answer)
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(s.open, t); len(s.open) == 0 {
			delete(p.servers, device)
		}
		if c.ended, c.answer, c.caught = true, answer, caught; !errors.Is(answer, errElsewhere) {
			s.lastAnswer = p.guard.Now()
		}
		close(s.nextAnswer)
		s.nextAnswer = make(chan struct{})
	}()
	return c
}

// openOfKind counts the open first questions, or the second ones, and returns the oldest.
func (s *server) openOfKind(second bool) (count int, oldest *call) {
	for t, c := range s.open {
		if t.second == second {
			if count++; oldest == nil || c.began.Before(oldest.began) {
				oldest = c
			}
		}
	}
	return count, oldest
}
