package holders

import (
	"maps"
	"slices"
	"strconv"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Among names those of the processes that hold one of the mounts, which are given by ID and may be in no table any more.
// It is for a report, and no proof: it passes over what it cannot read.
func (s *Scanner) Among(pids []int, mounts map[int]mounttable.Device) (found []report.Holder) {
	devices := slices.Collect(maps.Values(mounts))
	isWanted := func(mountID int) bool { _, wanted := mounts[mountID]; return wanted }
	for _, pid := range pids {
		t := task{pid: pid, dir: "/proc/" + strconv.Itoa(pid)}
		links := t.links(s.guard, func(device mounttable.Device) bool { return slices.Contains(devices, device) })
		open, _ := t.descriptors(0, isWanted)
		all := slices.Concat(links.found, open.found)
		if i := slices.IndexFunc(all, func(r reference) bool { return isWanted(r.mountID) }); i >= 0 {
			found = append(found, t.holder(all[i].use))
		}
	}
	return found
}
