package promises_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

// sight is what a caller in a copy of the mount namespace lacks.
type sight struct {
	// OwnPIDs hides the host's processes, and NoSources the host's directories. A CSI pod has both.
	OwnPIDs, NoSources bool
	// OwnUsers locks all the mounts that the caller inherits.
	OwnUsers bool
}

var blind = sight{OwnPIDs: true, NoSources: true}

type request struct {
	Call, Path, Source string
	// Limit is the context's deadline, if it is not 0.
	Limit, ForceAfter time.Duration
	EvictionOff       bool
	Audited           bool
	// SkipWaits is for a call that will not get what it waits for. See testengine.SkippingWaits.
	SkipWaits bool
}

// outcome is how a call ended. Error is empty for nil.
type outcome struct {
	Error                   string
	Busy, NotEmpty, Pending bool
}

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	var busy *mountutil.BusyError
	return outcome{Error: err.Error(), Busy: errors.As(err, &busy), NotEmpty: errors.Is(err, mountutil.ErrNotEmpty), Pending: errors.Is(err, mountutil.ErrPending)}
}

func (r request) perform(ctx context.Context) outcome {
	if r.SkipWaits {
		r.SkipWaits = false
		return testengine.SkippingWaits(func() outcome { return r.perform(ctx) })
	}
	if r.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = testengine.Clock.WithTimeout(ctx, r.Limit)
		defer cancel()
	}
	if r.EvictionOff {
		if err := os.Setenv("UNSTICK_EVICT", "off"); err != nil {
			return outcomeOf(err)
		}
		defer os.Unsetenv("UNSTICK_EVICT") //nolint:errcheck // it has just been set
	}
	switch r.Call {
	case "Cleanup":
		return outcomeOf(mountutil.Cleanup(ctx, r.Path, nil))
	case "CleanupMountWithForce":
		return outcomeOf(mountutil.CleanupMountWithForce(r.Path, new(mountutil.Mounter), true, r.ForceAfter))
	case "Unmount":
		return outcomeOf(new(mountutil.Mounter).Unmount(r.Path))
	case "IsMountPoint":
		_, err := new(mountutil.Mounter).IsMountPoint(r.Path)
		return outcomeOf(err)
	case "bind read-only":
		return outcomeOf(mountutil.New("").Mount(r.Source, r.Path, "", []string{"bind", "ro"}))
	case "mount read-only":
		return outcomeOf(mountutil.New("").Mount(r.Source, r.Path, "ext4", []string{"ro"}))
	case "mount":
		return outcomeOf(mountutil.New("").Mount(r.Source, r.Path, "ext4", nil))
	case "TearDown":
		return outcomeOf(emptydir.TearDown(ctx, r.Path))
	case "stock":
		return outcomeOf(mount.CleanupMountPoint(r.Path, stockMounter(), true))
	}
	return outcome{Error: "no such call: " + r.Call}
}

// caller is a process in a copy of the node's mount namespace, which makes the calls that the test asks for.
type caller struct {
	*scratchnode.Process
	node *scratchnode.Node
	to   *json.Encoder
	from *json.Decoder
}

var callers atomic.Int64

// newCaller copies the namespace as it is now.
func newCaller(t scratchnode.T, node *scratchnode.Node, s sight) *caller {
	scratchnode.NeedRoot(t)
	address := filepath.Join(node.Base, "caller"+strconv.FormatInt(callers.Add(1), 10))
	listener, err := net.Listen("unix", address)
	node.Must(err)
	defer func() { node.Must(listener.Close()) }()
	namespaces, hidden := uintptr(unix.CLONE_NEWNS), ""
	if s.OwnPIDs {
		namespaces |= unix.CLONE_NEWPID
	}
	if s.OwnUsers {
		namespaces |= unix.CLONE_NEWUSER
	}
	if s.NoSources {
		hidden = node.Host
	}
	process := node.StartIn(namespaces, "caller", address, hidden)
	connection, err := listener.Accept()
	node.Must(err)
	t.Cleanup(func() { node.Must(connection.Close()) })
	return &caller{Process: process, node: node, to: json.NewEncoder(connection), from: json.NewDecoder(connection)}
}

// message is what a caller sends: a prediction before each step that acts, an empty one after it, and at last the outcome.
type message struct {
	Prediction *prediction
	Outcome    *outcome
}

func (c *caller) call(r request) outcome { return c.audit(r, nil) }

// audit makes a call, and stops the caller before and after each step that acts.
func (c *caller) audit(r request, check func(prediction) (after func())) outcome {
	r.Audited = check != nil
	c.node.Must(c.to.Encode(r))
	var after func()
	for {
		var m message
		switch c.node.Must(c.from.Decode(&m)); {
		case m.Outcome != nil:
			return *m.Outcome
		case m.Prediction != nil:
			after = check(*m.Prediction)
		default:
			after()
		}
		c.node.Must(c.to.Encode(request{}))
	}
}

// callerRole takes the test's address, and a directory whose mounts it must not see.
func callerRole(args []string, ready func()) error {
	if os.Getpid() == 1 {
		if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			return err
		}
	}
	if hidden := args[1]; hidden != "" {
		// Private first, or the host would lose its mounts too.
		if err := unix.Mount("", hidden, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("make %s private: %w", hidden, err)
		}
		if err := unix.Unmount(hidden, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("hide %s: %w", hidden, err)
		}
	}
	connection, err := net.Dial("unix", args[0])
	if err != nil {
		return err
	}
	ready()
	from, to := json.NewDecoder(connection), json.NewEncoder(connection)
	for {
		var r request
		if from.Decode(&r) != nil {
			return nil //nolint:nilerr // the test has ended
		}
		ctx := context.Background()
		if r.Audited {
			tell := func(m message) { _ = cmp.Or(to.Encode(m), from.Decode(new(request))) } // on failure the test has ended
			ctx = audited(ctx, func(p prediction) func() {
				tell(message{Prediction: &p})
				return func() { tell(message{}) }
			})
		}
		result := r.perform(ctx)
		if err := to.Encode(message{Outcome: &result}); err != nil {
			return err
		}
	}
}

// Making one runs umount(8), to learn its wording.
var stockMounter = sync.OnceValue(func() mount.Interface { return mount.NewWithoutSystemd("") })
