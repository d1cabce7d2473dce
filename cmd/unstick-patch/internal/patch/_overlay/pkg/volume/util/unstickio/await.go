// Package unstickio lets the kubelet look into a volume without waiting for ever.
//
// The kubelet runs one operation at a time for a volume, and one step at a time for a pod. A set-up step
// that blocks would therefore keep the teardown from ever starting. This package imports nothing of
// Kubernetes' volume code, so that all of that code can use it.
package unstickio

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

// Enabled is false where the kubelet keeps its own code.
const Enabled = runtime.GOOS == "linux"

// ErrNoAnswer means that a file system has left a call unanswered, and that the call may still be running.
var ErrNoAnswer = errors.New("its file system gives no answer")

// Silence is how long a file system may answer nothing before a step fails. Only tests change it.
var Silence = 20 * time.Second

const (
	// A step that answered late is given twice the time that it took when it is retried, up to longestSilence.
	longestSilence = 5 * time.Minute
	// memory is how long a late answer is remembered. It exceeds the kubelet's longest back-off between retries.
	memory = 10 * time.Minute
)

// A step is one kind of work on one path.
type step struct{ verb, path string }

// A call is a step that runs on a goroutine of its own, since a system call cannot be interrupted.
type call struct {
	step
	began time.Time
	limit time.Duration
	// heard is how long after began the last answer came, and slowest is the longest wait for an answer.
	heard, slowest atomic.Int64
	done           chan struct{}
	// mounts identifies the mounts that the path led through when the call was abandoned.
	mounts string
}

// late holds the last call of each step that was abandoned or slow.
var late = struct {
	sync.Mutex
	calls map[step]*call
}{calls: map[step]*call{}}

// Await returns the result of work, or ErrNoAnswer if that takes longer than Silence. The work then goes on in the
// background. A retry with the same verb and path waits for it and starts no other, so only one thread stays blocked. A
// panic in work is raised again in the caller, or is only logged if the caller has stopped waiting.
func Await[T any](verb, path string, work func() (T, error)) (T, error) {
	return awaitProgress(step{verb, path}, func(func()) (T, error) { return work() })
}

// Do is Await for work that has no result.
func Do(verb, path string, work func() error) error {
	_, err := Await(verb, path, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// awaitProgress is Await for work that may take any time, as long as it keeps calling progress.
func awaitProgress[T any](s step, work func(progress func()) (T, error)) (T, error) {
	if !Enabled {
		return work(func() {})
	}
	var none T
	limit, err := s.awaitEarlier()
	if err != nil {
		return none, err
	}
	var result struct {
		value T
		err   error
		// panicked is what work gave to panic.
		panicked any
	}
	c := &call{step: s, began: time.Now(), limit: limit, done: make(chan struct{})}
	go func() {
		defer c.end()
		defer func() {
			// The kubelet recovers from a volume operation's panic, but only on the operation's own goroutine.
			if result.panicked = recover(); result.panicked != nil {
				klog.Background().Error(nil, "A step panicked", "step", s.verb, "path", s.path, "panic", result.panicked, "stack", string(debug.Stack()))
			}
		}()
		result.value, result.err = work(c.progress)
	}()
	if err := c.wait(); err != nil {
		c.abandon()
		return none, err
	}
	if result.panicked != nil {
		panic(result.panicked)
	}
	return result.value, result.err
}

// awaitEarlier waits for an abandoned call of this step, and returns the limit for the next one.
func (s step) awaitEarlier() (time.Duration, error) {
	late.Lock()
	earlier := late.calls[s]
	late.Unlock()
	// A call can stay blocked in a file system that is no longer mounted there, which says nothing about its successor.
	if earlier == nil || !earlier.ended() && earlier.mounts != mountsOnTheWay(s.path) {
		return Silence, nil
	}
	if err := earlier.wait(); err != nil {
		return 0, err
	}
	return min(max(2*time.Duration(earlier.slowest.Load()), Silence), longestSilence), nil
}

func (c *call) progress() {
	now := int64(time.Since(c.began))
	c.slowest.Store(max(c.slowest.Load(), now-c.heard.Swap(now)))
}

func (c *call) silence() time.Duration { return time.Since(c.began) - time.Duration(c.heard.Load()) }

func (c *call) wait() error {
	for !c.ended() {
		silence := c.silence()
		if silence >= c.limit {
			return noAnswer(c.step, silence)
		}
		select {
		case <-c.done:
		case <-time.After(c.limit - silence):
		}
	}
	return nil
}

func noAnswer(s step, silence time.Duration) error {
	return fmt.Errorf("%s %s: %w, for %v so far; check its server or its disk", s.verb, s.path, ErrNoAnswer, silence.Round(time.Second))
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) abandon() {
	mounts := mountsOnTheWay(c.path)
	late.Lock()
	defer late.Unlock()
	if !c.ended() {
		c.mounts, late.calls[c.step] = mounts, c
	}
}

func (c *call) end() {
	c.progress()
	late.Lock()
	defer late.Unlock()
	close(c.done)
	if earlier := late.calls[c.step]; earlier != nil && !earlier.ended() {
		return // it still holds a thread, and must keep the next call from blocking another
	}
	if 2*time.Duration(c.slowest.Load()) <= Silence {
		delete(late.calls, c.step)
		return
	}
	late.calls[c.step] = c
	time.AfterFunc(memory, c.forget)
}

func (c *call) forget() {
	late.Lock()
	defer late.Unlock()
	if late.calls[c.step] == c {
		delete(late.calls, c.step)
	}
}
