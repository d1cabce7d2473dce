package reconstruct

import "github.com/unstick/unstick/internal/mounttable"

// tmpfsOrigins returns the oldest mount of each whole memory file system.
func tmpfsOrigins(table *mounttable.Table) map[mounttable.Device]*mounttable.Mount {
	origins := map[mounttable.Device]*mounttable.Mount{}
	for i := range table.Mounts {
		if m := &table.Mounts[i]; (m.Type == "tmpfs" || m.Type == "hugetlbfs") && m.Root == "/" && origins[m.Device] == nil {
			origins[m.Device] = m
		}
	}
	return origins
}

// isOwnTmpfs is false for a bind of a tmpfs that was first mounted elsewhere.
func isOwnTmpfs(table *mounttable.Table, m *mounttable.Mount, origins map[mounttable.Device]*mounttable.Mount) bool {
	origin := origins[m.Device]
	if origin == nil || m.Root != "/" {
		return false
	}
	here, _ := table.PlaceUnder(m)
	there, _ := table.PlaceUnder(origin)
	return here == there
}
