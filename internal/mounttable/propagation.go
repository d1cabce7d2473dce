package mounttable

// Located is a mount together with the table that lists it.
type Located struct {
	*Mount
	Table *Table
}

// Echoes returns the other mounts that an unmount of m can take with it, as far as the tables show.
// The first table lists m; the others are of other namespaces.
//
// An unmount propagates through the peer group of m's parent, not through m's own: each peer and
// each slave of the parent loses whatever it has mounted on the same directory entry.
func Echoes(m *Mount, tables ...*Table) []Located {
	place, ok := tables[0].PlaceUnder(m)
	if !ok || tables[0].Parent(m).PeerGroup() == 0 {
		return nil
	}
	groups := reachedGroups(tables[0].Parent(m), tables)
	var echoes []Located
	for _, table := range tables {
		for _, other := range table.On(place) {
			if other.ID != m.ID && table.Parent(other).ReceivesFrom(groups) {
				echoes = append(echoes, Located{Mount: other, Table: table})
			}
		}
	}
	return echoes
}

// reachedGroups returns the origin's peer group and, at any remove, the groups of slaves that are shared too.
func reachedGroups(origin *Mount, tables []*Table) map[int]bool {
	groups := map[int]bool{origin.PeerGroup(): true}
	for before := 0; before < len(groups); {
		before = len(groups)
		for _, table := range tables {
			for i := range table.Mounts {
				if m := &table.Mounts[i]; m.Device == origin.Device && m.PeerGroup() != 0 && m.ReceivesFrom(groups) {
					groups[m.PeerGroup()] = true
				}
			}
		}
	}
	return groups
}

// ReceivesFrom reports whether mounts and unmounts in one of the peer groups reach m directly.
func (m *Mount) ReceivesFrom(groups map[int]bool) bool {
	return groups[m.PeerGroup()] || groups[m.tag("master:")] || groups[m.tag("propagate_from:")]
}
