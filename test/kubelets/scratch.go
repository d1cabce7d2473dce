//go:build linux

package kubelets

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// Start moves a program into a private mount namespace, and silences the stock code's log.
func Start() {
	scratchnode.Isolate()
	klog.SetLogger(klog.New(nil))
}

// Skipped is the error of OnScratchNode when this machine or user cannot build the node.
type Skipped string

func (s Skipped) Error() string { return string(s) }

// OnScratchNode gives a program what a test gets from scratchnode.NewNode, and destroys the node afterwards.
func OnScratchNode(work func(*scratchnode.Node), variants ...scratchnode.Variant) (err error) {
	t := &scratch{}
	t.run(func() { work(scratchnode.NewNode(t, variants...)) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		t.run(cleanup)
	}
	return t.err
}

// scratch implements scratchnode.T. As in a test, a failure ends the goroutine.
type scratch struct {
	cleanups []func()
	err      error
}

func (s *scratch) run(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	<-done
}

func (*scratch) Helper()                  {}
func (s *scratch) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scratch) Fatalf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (s *scratch) Skipf(format string, args ...any) {
	s.err = Skipped(fmt.Sprintf(format, args...))
	runtime.Goexit()
}
