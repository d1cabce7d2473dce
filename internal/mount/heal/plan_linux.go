package heal

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// maxLayers caps a stack, where a new mount can only go on top of the dead one.
const maxLayers = 16

// step is what becomes of one copy: it is replaced by the tree, unless there is a reason to leave it.
type step struct {
	Copy
	of *volume
	// in is nil for a mount in the pod's directory.
	in  *container
	old *mounttable.Mount
	// tree begins with the successor. The mounts that go inside it follow, outer ones first.
	// It is empty if the successor lies beneath old already.
	tree []graft
	// mayStack says that there is room for another layer.
	mayStack bool
	refusal  error
}

// graft is one new mount.
type graft struct {
	// from is a mount in our own table, and path what to bind of it.
	from *mounttable.Mount
	path string
	// at is its place, relative to the successor's root.
	at string
	// flags are the MS_ flags to add to those that from has.
	flags uintptr
	// receives says that it is to be a slave of from, and not private.
	receives bool
}

// plan lists the containers' copies first. Should the work be cut short, what is still dead in the pod's directory
// lets the next attempt recognise them.
func plan(f *facts) (steps []step) {
	for _, c := range f.containers {
		steps = append(steps, f.planContainer(c)...)
	}
	for _, v := range f.volumes {
		if f.live(v) == nil {
			continue
		}
		for _, m := range append(slices.Clone(v.subPaths), v.published) {
			if f.needsHealing(v, m) {
				s := step{Copy: Copy{Volume: v.name, Path: m.Point}, of: v, old: m}
				s.tree, s.refusal = f.treeOnNode(v, m)
				steps = append(steps, s)
			}
		}
	}
	return steps
}

// needsHealing reports whether m, a mount of the volume, is dead, or is an earlier file system that does not answer.
func (f *facts) needsHealing(v *volume, m *mounttable.Mount) bool {
	return f.isDead(m) || !f.answers(m) && m.Device != f.live(v).Device
}

func (f *facts) planContainer(c *container) (steps []step) {
	for _, m := range c.mounts {
		if slices.ContainsFunc(steps, func(outer step) bool { return dirfd.Within(m.Point, outer.Path) }) {
			continue // it shares the fate of the mount around it
		}
		v, doubt := f.identify(c, m)
		if v == nil || f.live(v) == nil || !f.needsHealing(v, m) || f.isViewOfTheNode(c, m) {
			continue
		}
		s := step{Copy: Copy{Volume: v.name, Container: c.name, Path: m.Point}, of: v, in: c, old: m, refusal: doubt}
		s.mayStack = len(c.table.Stack(m)) < maxLayers
		if c.name == "" {
			s.refusal = fmt.Errorf("pid %d has it in a mount namespace that is not known to be this pod's", c.pid)
		}
		if s.refusal == nil {
			s.tree, s.refusal = f.treeIn(c, v, m)
		}
		steps = append(steps, s)
	}
	return steps
}

// identify returns the volume that a container's mount is a copy of. With an error, it only may be.
func (f *facts) identify(c *container, m *mounttable.Mount) (*volume, error) {
	if v := f.ownerOf(m); v != nil || !f.isDead(m) {
		return v, nil
	}
	// Somebody else has replaced the published path, so the device number that tied the two together has gone.
	i := slices.IndexFunc(f.volumes, func(v *volume) bool { return f.answers(v.published) && alike(v.published, m) })
	declared := c.declaredAt(m.Point)
	if i < 0 || declared != nil && !declared.Persistent || f.isStillOnTheNode(m) && declared == nil {
		return nil, nil
	}
	v := f.volumes[i]
	mayOwnIt := func(other *volume) bool {
		return other != v && other.persistent && (other.published == nil || health.IsStandIn(other.published) || alike(other.published, m))
	}
	switch {
	case slices.ContainsFunc(f.volumes, func(other *volume) bool { return other.published != nil && shows(other.published, m) }):
		return nil, nil // it is that one's, which is still dead
	// The root of a user namespace can make such a mount itself, and would be given more of the volume than it had.
	case declared == nil, c.ownUsers:
		return v, errors.New("it is dead, and nothing shows any more which volume it was")
	case slices.ContainsFunc(f.volumes, mayOwnIt):
		return v, errors.New("it is dead, and could be any of several volumes")
	}
	return v, nil
}

// isStillOnTheNode reports whether the file system is mounted here under a path that is not this pod's.
func (f *facts) isStillOnTheNode(m *mounttable.Mount) bool {
	return slices.ContainsFunc(f.own.Of(m.Device), func(other *mounttable.Mount) bool { return !dirfd.Within(other.Point, f.dir) })
}

func (c *container) declaredAt(point string) *Declared {
	if i := slices.IndexFunc(c.declared, func(d Declared) bool { return d.Point == point }); i >= 0 {
		return &c.declared[i]
	}
	return nil
}

func (f *facts) treeOnNode(v *volume, m *mounttable.Mount) ([]graft, error) {
	top, err := f.successor(v, m)
	switch {
	case f.isDead(m) && f.ownerOf(m) == nil:
		return nil, fmt.Errorf("it shows %s, which is not the volume", m)
	case err == nil && f.isHalfReplaced(m, top):
		return nil, cmp.Or(f.checkDead(m), checkPlainOwners(m))
	case len(f.own.Children(m)) > 0, len(f.own.Stack(m)) > 1:
		// Those are copies by propagation, and a change to them would reach other pods.
		return nil, errors.New("it has other mounts beneath it or inside it")
	}
	top.receives = true
	return []graft{top}, cmp.Or(f.checkDead(m), checkPlainOwners(m), err)
}

// isHalfReplaced reports whether m lies directly on its successor, as it does if a healer was killed between attaching
// the one and detaching the other. Taking m off then reaches no other pod, since no mount receives from the successor.
func (f *facts) isHalfReplaced(m *mounttable.Mount, successor graft) bool {
	stack := f.own.Stack(m)
	if len(stack) != 2 || len(f.own.Subtrees(stack[0])) != 2 {
		return false
	}
	lower := stack[0]
	group := map[int]bool{lower.PeerGroup(): true}
	receives := func(other *mounttable.Mount) bool { return other != lower && other.ReceivesFrom(group) }
	return lower.Device == successor.from.Device && directoryOf(lower) == path.Join(directoryOf(successor.from), successor.path) &&
		successor.flags&^like(lower, lower, "").flags == 0 && !slices.ContainsFunc(f.own.Of(lower.Device), receives)
}

func (f *facts) treeIn(c *container, v *volume, m *mounttable.Mount) ([]graft, error) {
	if above := f.obstacle(c, m); above != nil {
		return nil, fmt.Errorf("it lies inside %s, which does not answer", report.Quote(above.Point))
	}
	if err := f.checkDead(m); err != nil {
		return nil, err
	}
	if below := c.table.Parent(c.table.Stack(m)[0]); below != nil && below.PeerGroup() != 0 {
		return nil, errBidirectional
	}
	var tree []graft
	for _, old := range visible(c.table, c.table.Subtrees(m)) {
		g, err := f.successor(v, old)
		if old != m {
			g, err = f.nested(old)
		}
		switch {
		case old.PeerGroup() != 0:
			return nil, errBidirectional
		case err != nil:
			return nil, err
		}
		if err := checkPlainOwners(old); err != nil {
			return nil, err
		}
		g.at = relative(old.Point, m.Point)
		tree = append(tree, g)
	}
	return f.withDropped(c, m, tree)
}

var errBidirectional = errors.New("the container has Bidirectional propagation there, so a change would reach beyond the pod")

func (f *facts) checkDead(m *mounttable.Mount) error {
	if f.isDead(m) {
		return nil
	}
	return fmt.Errorf("it is not known to be dead: %w", f.verdicts[m].Cause)
}

func checkPlainOwners(m *mounttable.Mount) error {
	if slices.Contains(mounttable.SplitOptions(m.Options), "idmapped") {
		return fmt.Errorf("%s is idmapped, and a new mount would show other owners", report.Quote(m.Point))
	}
	return nil
}

// successor finds, in the live volume, the directory or the file that old showed.
func (f *facts) successor(v *volume, old *mounttable.Mount) (graft, error) {
	live := f.live(v)
	root := directoryOf(live)
	if v.former != nil && shows(v.former, old) {
		root = directoryOf(v.former)
	}
	if !dirfd.Within(directoryOf(old), root) {
		return graft{}, fmt.Errorf("it shows %s, and the volume now only %s", report.Quote(directoryOf(old)), report.Quote(root))
	}
	return like(old, live, relative(directoryOf(old), root)), nil
}

// like returns a graft with old's restrictions and propagation.
func like(old, from *mounttable.Mount, path string) graft {
	flags := mounter.FlagsOf(old.Options)
	if !health.IsStandIn(old) {
		flags |= mounter.FlagsOf(old.SuperOptions) & unix.MS_RDONLY
	}
	if flags&(unix.MS_NOATIME|unix.MS_RELATIME) == 0 {
		flags |= unix.MS_STRICTATIME // the table has no word for it
	}
	return graft{from: from, path: path, flags: flags, receives: strings.Contains(old.Tags, "master:")}
}
