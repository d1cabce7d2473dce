package mounttable

import "slices"

// Located is a mount together with the table that lists it.
type Located struct {
	*Mount
	Table *Table
}

// Repeats reports whether the mount only repeats what lies beneath it: the same directory, with the same flags.
func (l Located) Repeats() bool {
	parent := l.Table.Parent(l.Mount)
	under, _ := l.Table.PlaceUnder(l.Mount)
	return under == l.Content() && l.Options == parent.Options && (l.PeerGroup() == 0) == (parent.PeerGroup() == 0)
}

// Namespaces holds the mount tables that this process can read. It remembers what it has worked out, so it is for one goroutine.
type Namespaces struct {
	// Tables starts with our own. The others are of other namespaces.
	Tables []*Table
	// Unseen says why there may be more namespaces. It is nil if Tables has them all.
	Unseen error

	receivers map[int]map[int]bool
}

// Reach is what an unmount takes besides the mount that it names.
type Reach struct {
	// Copies go with it, as far as the tables show.
	Copies []Located
	// Spared are copies that stay only because something is mounted inside them.
	Spared []Located
	// Sure says that no copy can be out of sight.
	Sure bool
}

// Reach works out the reach of a plain unmount of m, which our own table lists.
//
// An unmount propagates through the peer group of m's parent, not through m's own: each peer and each slave of the
// parent loses whatever it has mounted on the same directory entry. Say that a pod binds the host's shared /data, and a
// tmpfs is mounted on /data/cache. It then shows in both places, and unmounting it in the pod takes the host's too.
//
// A copy with something mounted inside it stays. One with a layer on top goes, and that layer slides down.
func (n *Namespaces) Reach(m *Mount) Reach {
	own := n.Tables[0]
	place, placed := own.PlaceUnder(m)
	if !placed || own.Parent(m).PeerGroup() == 0 {
		return Reach{Sure: placed}
	}
	groups := n.receiversOf(own.Parent(m))
	var candidates []Located
	// A process in a chroot shows a part of a namespace a second time.
	reached := map[int]bool{m.ID: true}
	for _, table := range n.Tables {
		for _, other := range table.On(place) {
			if !reached[other.ID] && table.Parent(other).ReceivesFrom(groups) {
				reached[other.ID] = true
				candidates = append(candidates, Located{Mount: other, Table: table})
			}
		}
	}
	reach := Reach{Sure: n.Unseen == nil}
	for _, candidate := range candidates {
		if candidate.keepsAChild(reached) {
			reach.Spared = append(reach.Spared, candidate)
		} else {
			reach.Copies = append(reach.Copies, candidate)
		}
	}
	return reach
}

// keepsAChild reports whether a mount inside l, and not just on top of it, would outlast an unmount with that reach.
func (l Located) keepsAChild(reached map[int]bool) bool {
	for _, child := range l.Table.Children(l.Mount) {
		if child.Point == l.Point {
			continue
		}
		if !reached[child.ID] || slices.ContainsFunc(l.Table.Subtrees(child), func(m *Mount) bool { return !reached[m.ID] }) {
			return true
		}
	}
	return false
}

// receiversOf returns the sender's peer group and, at any remove, the groups of slaves that are shared too.
func (n *Namespaces) receiversOf(sender *Mount) map[int]bool {
	if groups := n.receivers[sender.PeerGroup()]; groups != nil {
		return groups
	}
	groups := map[int]bool{sender.PeerGroup(): true}
	for before := 0; before < len(groups); {
		before = len(groups)
		for _, table := range n.Tables {
			for _, m := range table.Of(sender.Device) {
				if m.PeerGroup() != 0 && m.ReceivesFrom(groups) {
					groups[m.PeerGroup()] = true
				}
			}
		}
	}
	if n.receivers == nil {
		n.receivers = map[int]map[int]bool{}
	}
	n.receivers[sender.PeerGroup()] = groups
	return groups
}

// ReceivesFrom reports whether mounts and unmounts in one of the peer groups reach m directly.
func (m *Mount) ReceivesFrom(groups map[int]bool) bool {
	return groups[m.PeerGroup()] || groups[m.tag("master:")] || groups[m.tag("propagate_from:")]
}
