package promises_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// Wherever stock harms nobody, we harm nobody, and wherever it also finishes, so do we.
//
// That has two exceptions. One is in nextPodLosesItsWrites. The other is a daemon that is silent for 2 minutes,
// which has a test of its own: stock never returns from a hung mount, so all stalls here end.
func TestNoNodeIsWorseOffThanUnderStock(t *testing.T) {
	possible := slices.Concat(without(allSteps, "hung FUSE", "another pod's FUSE"), []string{"tmpfs", "tmpfs", "dead FUSE"})
	checkNodes(t, rounds(40, 1000), func(t *rapid.T) {
		choices := new(script)
		live := func(call string) fate {
			choices.next = 0
			w, trial := newUsersWorld(t, choices, false, possible)
			d := driver{world: w, trial: trial, call: call, restarts: oneOf(w, "restarts", false, true)}
			d.trouble = oneOf(w, "trouble", "none", "slow", "short stall", "long stall", "passing error")
			return d.unpublishAndUnstage()
		}

		stock, ours := live("stock"), live("Cleanup")

		if stock.harm == nil {
			require.NoError(loudT{t}, ours.harm, "stock harms nobody")
			require.True(loudT{t}, ours.finished || !stock.finished, "stock finishes, and harms nobody; we say: %s", ours.lastError)
		}
	})
}

// driver removes a world's volume as a CSI driver and its kubelet would, and does what they do after each success.
type driver struct {
	*world
	trial
	call string
	// restarts has each attempt made by a new process, where the caller is a process of its own.
	restarts bool
	// trouble befalls all working servers when a removal begins, and ends by itself.
	trouble string

	fate
	troubleEnds time.Time
}

type fate struct {
	finished  bool
	lastError string
	harm      error
}

func (d *driver) harmed(err error) { d.harm = errors.Join(d.harm, err) }

func (d *driver) unpublishAndUnstage() fate {
	defer func() {
		if d.caller != nil {
			d.caller.Stop()
		}
	}()
	published := d.TreeOf(os.Getpid())
	d.remove()
	for _, source := range d.sources {
		// A StatefulSet's next pod waits for this one to go. The users of other sources do not.
		if d.truths[source] != "" && (d.finished || source != d.published) {
			d.harmed(d.nextPodLosesItsWrites(source, published))
		}
	}
	d.closeAllViews()
	for _, staged := range d.staged {
		// The kubelet unstages a volume that has no other mount, and the driver's other pods may have bound this one.
		if d.volume = staged.path; d.finished && !slices.ContainsFunc(d.MountsOutside(staged.path), func(m scratchnode.Listed) bool {
			return m.Device == staged.device && !d.isOnTheVolume(m.Point)
		}) {
			d.remove()
		}
	}
	return d.fate
}

func (d *driver) closeAllViews() {
	for _, closeView := range d.closeViews {
		closeView()
	}
	d.views = nil
}

// remove repeats the call for as long as that changes anything, or it is asked to.
func (d *driver) remove() {
	first := d.TreeOf(os.Getpid())
	d.beginTrouble()
	var result outcome
	for last := []scratchnode.Listed(nil); last == nil || result.Pending || result.Error != "" && !reflect.DeepEqual(last, d.Mounts(d.Base)); {
		if last != nil && d.restarts && d.caller != nil {
			d.restart()
		}
		last = d.Mounts(d.Base)
		before := d.snapshot()
		result = d.perform(d.trial, d.call)
		d.harmed(d.daemonsLoseData(first, result))
		// The pod's own mounts are nobody else's. In the caller's namespace there are only copies.
		before.trees = before.trees[:1]
		d.harmed(d.harmSince(before, func(_ scratchnode.Tree, m scratchnode.Listed) bool { return d.makers[m.ID].isPod }))
	}
	if len(d.servers) > 0 {
		time.Sleep(time.Until(d.troubleEnds))
	}
	d.allServersBecome(scratchnode.Server{})
	if d.finished, d.lastError = result.Error == "" && len(d.Mounts(d.volume)) == 0 && !d.Exists(d.volume), result.Error; result.Error == "" {
		d.harmed(d.disksAreDetachedInUse(first))
	}
}

func (d *driver) restart() {
	d.caller.Stop()
	d.caller = newCaller(d.t, d.Node, d.sight)
	d.tasks[len(d.tasks)-1], d.callerTask = d.caller.PID, d.caller.PID
}

func (d *driver) beginTrouble() {
	d.troubleEnds = time.Now().Add(map[string]time.Duration{"short stall": 400 * time.Millisecond, "long stall": 2500 * time.Millisecond}[d.trouble])
	server := scratchnode.Server{StallUntil: d.troubleEnds}
	switch d.trouble {
	case "slow":
		server.Delay = 150 * time.Millisecond
	case "passing error":
		server.Errno = unix.EIO
	}
	d.allServersBecome(server)
}

// daemonsLoseData stands for a daemon that ends with its last mount, or that its driver stops after a success. It loses
// what it could not write during a stall, and what a holder has yet to write.
func (d *driver) daemonsLoseData(first scratchnode.Tree, result outcome) error {
	isStalled, now := time.Now().Before(d.troubleEnds), d.TreeOf(os.Getpid())
	for device := range d.servers {
		switch isHeld := slices.ContainsFunc(d.holds, func(h hold) bool { return h.mount.Device == device }); {
		case !isMountedIn(first, device) || isMountedIn(now, device):
		case isStalled:
			return fmt.Errorf("the daemon of %s lost its last mount during a stall", device)
		case isHeld && result.Error == "":
			return fmt.Errorf("the daemon of %s is stopped under its holder", device)
		}
	}
	return nil
}

// disksAreDetachedInUse opens each disk exclusively that has lost its last mount.
func (d *driver) disksAreDetachedInUse(first scratchnode.Tree) error {
	now := d.TreeOf(os.Getpid())
	for number, device := range d.disks {
		// A copy that goes with a namespace, or with a removed mount point, takes a moment.
		for end := time.Now().Add(time.Second); isMountedIn(first, number) && !isMountedIn(now, number) && d.Claimed(device); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(end) {
				return fmt.Errorf("the disk %s is detached while it is in use", number)
			}
		}
	}
	return nil
}

// nextPodLosesItsWrites publishes the source to another pod, which writes a file, and looks for that where the host would.
func (d *driver) nextPodLosesItsWrites(source string, published scratchnode.Tree) error {
	now := d.TreeOf(os.Getpid())
	top := lookUp(now, source)
	// The first exception: a pod's layer stays on the source, where it cannot be told from the host's.
	for _, layer := range d.stackAt(published, d.volume) {
		layers := d.layersUpTo(published, layer)
		isItsCopy := len(layers) > 1 && layer.Device == top.Device && layer.Root == top.Root
		if isItsCopy && d.call != "stock" && !d.goesFromItsSource(published, layers) {
			return nil
		}
	}
	path := d.MountPoint()
	if err := unix.Mount(source, path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("%s cannot be published: %w", source, err)
	}
	defer func() { d.Must(unix.Unmount(path, unix.MNT_DETACH)) }()
	name := strings.ReplaceAll(path, "/", "-")
	if err := os.WriteFile(filepath.Join(path, name), []byte(name), 0o600); errors.Is(err, unix.EROFS) {
		return nil // the host has made it so, and the comparison of the tables holds its flags
	}
	if written, err := os.ReadFile(filepath.Join(d.truths[source], name)); string(written) != name {
		return fmt.Errorf("the next pod's file is not on %s, which shows %q: %w", source, top, err)
	}
	return nil
}
