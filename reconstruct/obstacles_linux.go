package reconstruct

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// findHolders looks at each mount that is in the way, and at all those of a pod that has no processes.
func (s *survey) findHolders(ctx context.Context) {
	places := map[*site]mounttable.Place{}
	wanted := map[mounttable.Place]bool{}
	for _, p := range s.pods {
		for _, site := range p.sites {
			if place, ok := s.table.PlaceUnder(site.first()); ok && (len(p.Processes) == 0 || len(site.faults()) > 0) {
				places[site], wanted[place] = place, true
			}
		}
	}
	found := holders.OnEach(ctx, s.table, wanted)
	if found.Incomplete != nil {
		s.unread = append(s.unread, "there may be more holders: "+found.Incomplete.Error())
	}
	holds := map[mounttable.Place][]holders.Hold{}
	for _, hold := range found.Holds {
		for _, place := range hold.Places {
			holds[place] = append(holds[place], hold)
		}
	}
	for site, place := range places {
		site.holders = holders.Holders(holds[place])
	}
}

// faults lists what is wrong with the mounts at one site.
func (s *site) faults() []Obstacle {
	// A recursive bind can bring hundreds of mounts. They go with it, and only a broken one is news.
	if outer := s.handle(); outer != s && !outer.role.expected() && !s.broken() {
		return nil
	}
	var found []Obstacle
	add := func(kind ObstacleKind, detail string) {
		found = append(found, Obstacle{Kind: kind, Path: s.path, Detail: detail})
	}
	switch top := s.top(); {
	case top == nil:
	case s.health.Health == report.Dead:
		add(DeadMount, fmt.Sprintf("%s: %s", top, s.health.Cause))
	case s.health.Health == report.Hung:
		add(HungMount, fmt.Sprintf("%s: %s", top, s.health.Cause))
	case !s.role.expected(), s.role == onEphemeral && !s.own && (len(s.layers) == 1 || s.exposesData()):
		add(ForeignMount, describe(top)+", which the kubelet did not mount")
		found[0].DataAtRisk = s.exposesData()
	}
	if len(s.layers) > 1 {
		add(StackedMount, fmt.Sprintf("%d mounts on one mount point, with %s on top", len(s.layers), s.top()))
	}
	if len(s.hidden) > 0 {
		add(HiddenMount, describe(s.hidden[0])+" is in the mount table, and the path does not lead to it")
	}
	return found
}

func describe(m *mounttable.Mount) string {
	if m.Root == "/" {
		return m.String()
	}
	return report.Quote(m.Root) + " of " + m.String()
}

// exposesData reports whether a stock kubelet's recursive deletion would get through the mount.
// Of a volume in memory it unmounts one layer first, and gives up if that has mounts in it.
func (s *site) exposesData() bool {
	top := s.top()
	inMemory := top.Type == "tmpfs" || top.Type == "hugetlbfs"
	if s.role == onEphemeral && inMemory && top.Root == "/" {
		return len(s.inner) == 0 && len(s.layers) > 1 && s.layers[len(s.layers)-2].Root != "/"
	}
	readOnly := slices.Contains(strings.Split(top.Options, ","), "ro") && len(s.inner) == 0
	inVolume := s.role == onEphemeral || s.role == inEphemeral && strings.Contains(s.path, "/"+volumesDir+"/")
	if !inVolume || readOnly || s.health.Health != report.Healthy || s.outer != nil && s.outer.own {
		return false
	}
	info, err := at.Stat(unix.AT_FDCWD, s.path)
	return err != nil || info.Type == unix.S_IFDIR
}

func (p *pod) obstacles() []Obstacle {
	var all []Obstacle
	explained := map[string]bool{}
	for _, s := range p.sites {
		found := s.faults()
		explained[s.path] = s.broken() || s.top() == nil
		if len(found) == 0 && len(s.holders) > 0 && len(s.inner) == 0 && s.handle() == s {
			found = []Obstacle{{Kind: HeldMount, Path: s.path, Detail: s.first().String() + " is in use, and the pod has no processes"}}
		}
		if len(found) > 0 {
			found[0].Holders = slices.Clone(s.holders)
		}
		all = append(all, found...)
	}
	for _, v := range p.volumes {
		if v.State == Uncertain && !explained[v.Path] {
			all = append(all, Obstacle{Kind: UncertainVolume, Path: v.Path, Detail: v.Reason})
		}
	}
	for _, unknown := range p.unknown {
		all = append(all, Obstacle{Kind: UncertainVolume, Path: unknown.Path, Detail: unknown.Reason})
	}
	for _, m := range p.maps {
		for _, l := range m.leaked() {
			all = append(all, Obstacle{Kind: LeakedLoop, Path: m.path, Detail: l.explain(), Holders: l.holders})
		}
		if m.volume == nil && len(m.loops) == 0 && !p.hasDir {
			all = append(all, Obstacle{Kind: UncertainVolume, Path: m.path, Detail: "a device is still mapped for a pod that has no directory"})
		}
	}
	return all
}

func (l podLoop) explain() string {
	if l.lost {
		return l.device.Path() + " is attached, and its map file or device is gone"
	}
	return l.device.Path() + " is attached, and the pod has no link to the volume"
}
