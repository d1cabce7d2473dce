package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// matchedTexts are what drivers and the kubelet look for in an error.
var matchedTexts = []string{"target is busy", "no mount point specified", "not mounted", "directory not empty", "device not found"}

// classOf tells apart the errors that callers tell apart.
func classOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case os.IsNotExist(err):
		return "not exist"
	case mount.IsCorruptedMnt(err):
		return "corrupted"
	}
	if i := slices.IndexFunc(matchedTexts, func(text string) bool { return strings.Contains(err.Error(), text) }); i >= 0 {
		return matchedTexts[i]
	}
	return "error"
}

const hangs, filesLost = "hangs", ", files lost"

// outcomeOf makes a call on a new scene. It returns the value, the error's class, and what the kernel shows afterwards.
func outcomeOf(t *testing.T, l library, c call, st state) string {
	s := &scene{Node: scratchnode.NewNode(t)}
	s.pod = s.Pod()
	s.path = filepath.Join(s.pod, c.in)
	s.Mkdir(filepath.Dir(s.path))
	st.build(s)

	// Stock has no deadlines, so once it has asked a hung server it would never return.
	returned, hung := make(chan struct{}), make(chan bool, 1)
	go func() {
		hung <- s.stalled != nil && (l.Name == stock().Name || slices.Contains(unbounded, c.name)) && s.killOnceAsked(returned)
	}()
	value, err := func() (string, error) {
		defer close(returned)
		return c.run(l, s)
	}()
	if <-hung {
		return hangs
	}
	t.Logf("%s: %v", l.Name, err)
	return strings.TrimPrefix(strings.ReplaceAll(value, s.Base, "")+", ", ", ") + classOf(err) + s.remains()
}

func (s *scene) killOnceAsked(returned chan struct{}) bool {
	for !s.stalled.Asked() {
		select {
		case <-returned:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	s.stalled.Kill()
	return true
}

func (s *scene) remains() string {
	text := fmt.Sprintf("; mounts: %d", len(s.Mounts(s.path))+len(s.Mounts(filepath.Join(s.Root, "elsewhere"))))
	if fd, err := unix.Open(s.path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		text += ", gone"
	} else {
		s.Must(unix.Close(fd))
	}
	if loops := len(s.PodLoops()); loops > 0 {
		text += fmt.Sprintf(", loops: %d", loops)
	}
	// Files beneath a new mount are only out of sight.
	if s.data != "" && len(s.Mounts(s.data)) == 0 && len(s.Lost(s.data)) > 0 {
		text += filesLost
	}
	return text
}

// TestMatrix makes every call on every state, with stock and with us. The outcomes are equal unless differences says otherwise.
func TestMatrix(t *testing.T) {
	scratchnode.NeedRoot(t)
	klog.SetLogger(klog.New(nil)) // stock logs each failure
	t.Cleanup(klog.ClearLogger)
	compare := func(c call, st state) {
		t.Run(c.name+"/"+st.name, func(t *testing.T) {
			theirs, mine := outcomeOf(t, stock(), c, st), outcomeOf(t, ours, c, st)
			if want, deliberate := expected(c, st); deliberate {
				assert.True(t, strings.HasPrefix(mine, want), "want %q, have %q", want, mine)
				assert.NotContains(t, mine, filesLost, "no difference is meant to lose files")
				assert.NotEqual(t, theirs, mine, "this is listed as a difference")
			} else {
				assert.Equal(t, theirs, mine)
			}
		})
	}
	// One at a time, because a fork briefly keeps another scene's mount busy, and stock does not try again.
	for _, st := range states {
		for _, c := range calls {
			if !st.waits {
				compare(c, st)
			}
		}
	}
	for _, c := range oddInputs {
		compare(c, healthy)
	}
	var waiting sync.WaitGroup
	for _, st := range states {
		for _, c := range calls {
			if st.waits {
				waiting.Go(func() { compare(c, st) })
			}
		}
	}
	waiting.Wait()
}
