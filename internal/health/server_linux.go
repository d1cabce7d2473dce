package health

import (
	"context"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/mounttable"
)

// servers holds the file systems that have an open question. That question keeps its file system alive,
// so the device number is not reused meanwhile.
var servers = struct {
	sync.Mutex
	byDevice map[mounttable.Device]*server
}{byDevice: map[mounttable.Device]*server{}}

type server struct {
	open map[topic]*call
	// heard is the time of the last answer. news is closed at the next one.
	heard time.Time
	news  chan struct{}
}

// topic has the directory in it, because an error can be about one directory: NFS gives ESTALE for a removed one.
type topic struct {
	root   string
	second bool
}

type call struct {
	began  time.Time
	done   chan struct{}
	answer error
}

// One directory can hang while the server answers for the others, so a second one is asked. Any more wait for an answer.
const openAtOnce = 2

// wait is how long a question has gone unanswered, and how long the server has been silent.
type wait struct{ unanswered, silent time.Duration }

// await returns the answer to a topic, and asks only if nobody else is asking. It gives up when the question
// has been open for limit, whoever asked it, or when ctx ends. prepare runs on the caller's goroutine.
func await(ctx context.Context, device mounttable.Device, t topic, limit time.Duration, prepare func() func() error) (answered *call, waited wait) {
	for arrived := time.Now(); ; {
		s, c, news, waited := join(device, t, arrived, prepare)
		next := news
		if c != nil {
			next = c.done
		}
		timer := time.NewTimer(limit - waited.unanswered)
		select {
		case <-next:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
		servers.Lock()
		waited, heard := s.waitFor(c, t), isClosed(next)
		servers.Unlock()
		if !heard {
			return nil, waited
		}
		if c != nil {
			return c, wait{}
		}
	}
}

// join returns the open call for a topic. It is nil if the caller has to wait for news first.
func join(device mounttable.Device, t topic, arrived time.Time, prepare func() func() error) (*server, *call, chan struct{}, wait) {
	servers.Lock()
	defer servers.Unlock()
	s := servers.byDevice[device]
	if s == nil {
		s = &server{open: map[topic]*call{}, news: make(chan struct{})}
		servers.byDevice[device] = s
	}
	c := s.open[t]
	if count, _ := s.openLike(t); c == nil && (count < openAtOnce || !t.second && s.heard.After(arrived)) {
		c = &call{began: time.Now(), done: make(chan struct{})}
		s.open[t] = c
		go s.run(device, t, c, prepare())
	}
	return s, c, s.news, s.waitFor(c, t)
}

func (s *server) run(device mounttable.Device, t topic, c *call, ask func() error) {
	answer := ask()
	servers.Lock()
	defer servers.Unlock()
	delete(s.open, t)
	if len(s.open) == 0 {
		delete(servers.byDevice, device)
	}
	c.answer, s.heard = answer, time.Now()
	close(c.done)
	close(s.news)
	s.news = make(chan struct{})
}

// openLike counts the open first questions, or the second ones, and returns when the oldest was asked.
func (s *server) openLike(t topic) (count int, oldest time.Time) {
	oldest = time.Now()
	for other, c := range s.open {
		if other.second == t.second {
			count++
			if c.began.Before(oldest) {
				oldest = c.began
			}
		}
	}
	return count, oldest
}

func (s *server) waitFor(c *call, t topic) wait {
	_, began := s.openLike(t)
	if c != nil {
		began = c.began
	}
	w := wait{unanswered: time.Since(began)}
	if !t.second {
		w.silent = min(w.unanswered, time.Since(s.heard))
	}
	return w
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
