package reconstruct

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// site is one mount point, and what the table says about it.
type site struct {
	path string
	// layers is the stack that the path leads to, from the bottom up.
	layers []*mounttable.Mount
	// hidden holds the mounts that neither the path nor an unmount of the layers reaches.
	hidden []*mounttable.Mount
	// outer is the nearest site that this one lies in, and inner the reverse.
	outer *site
	inner []*site

	role role
	// own marks the tmpfs that the kubelet made for an ephemeral volume: the only mount that is ever entered.
	own     bool
	health  health.Result
	holders []report.Holder
}

func (s *site) top() *mounttable.Mount {
	if s == nil || len(s.layers) == 0 {
		return nil
	}
	return s.layers[len(s.layers)-1]
}

// first returns a mount that stands for the site.
func (s *site) first() *mounttable.Mount {
	if len(s.layers) > 0 {
		return s.layers[0]
	}
	return s.hidden[0]
}

func (s *site) broken() bool { return s.health.Health == report.Dead || s.health.Health == report.Hung }

// handle returns the site at which s can be removed. Removing a mount point inside somebody else's mount
// would remove their directory, so there it is the outermost mount that has to go.
func (s *site) handle() *site {
	for s.outer != nil && (!s.outer.own || len(s.layers) == 0) {
		s = s.outer
	}
	return s
}

// sitesIn groups the mounts within an area by mount point, outer ones first, in time proportional to the table.
func sitesIn(table *mounttable.Table, a area) []*site {
	if a.missing {
		return nil
	}
	var areaPlace mounttable.Place
	if m := table.ByID(a.Mount); m != nil {
		areaPlace = m.PlaceOf(a.Path)
	}
	byPath := map[string][]*mounttable.Mount{}
	for i := range table.Mounts {
		m := &table.Mounts[i]
		if at.Within(m.Point, a.Path) {
			byPath[m.Point] = append(byPath[m.Point], m)
		} else if place, ok := table.PlaceUnder(m); ok && place.Device == areaPlace.Device && at.Within(place.Path, areaPlace.Path) {
			// It was mounted through another view of the directory, and blocks rmdir all the same.
			path := at.Join(a.Path, strings.TrimPrefix(place.Path, areaPlace.Path))
			byPath[path] = append(byPath[path], m)
		}
	}
	delete(byPath, a.Path)
	var sites []*site
	known := map[string]*site{}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		s := &site{path: path, health: health.Result{Health: report.Unknown}}
		for dir := path; s.outer == nil && len(dir) > len(a.Path); s.outer = known[dir] {
			dir, _ = at.Split(dir)
		}
		if s.outer != nil {
			s.outer.inner = append(s.outer.inner, s)
		}
		s.sort(table, byPath[path], a.Mount)
		known[path] = s
		sites = append(sites, s)
	}
	return sites
}

// sort divides the mounts into layers, hidden ones, and harmless copies.
func (s *site) sort(table *mounttable.Table, mounts []*mounttable.Mount, parent int) {
	for outer := s.outer; outer != nil; outer = outer.outer {
		if top := outer.top(); top != nil {
			parent = top.ID
			break
		}
	}
	onto := map[int]*mounttable.Mount{}
	for _, m := range mounts {
		onto[m.ParentID] = m
	}
	visible := map[*mounttable.Mount]bool{}
	// An unmount propagates to the peers and slaves of its parent. A kubelet root that
	// is a bind of a shared directory has such a copy of every mount, and is healthy.
	reached := map[int]bool{}
	for m := onto[parent]; m != nil && !visible[m]; m = onto[m.ID] {
		s.layers, visible[m] = append(s.layers, m), true
		if p := table.Parent(m); p != nil && p.PeerGroup() != 0 {
			reached[p.PeerGroup()] = true
		}
	}
	for _, m := range mounts {
		if p := table.Parent(m); !visible[m] && (p == nil || !p.ReceivesFrom(reached)) {
			s.hidden = append(s.hidden, m)
		}
	}
}

// Each probe of a hung mount occupies a thread.
const probesAtOnce = 256

// probe asks the sites' top layers. It goes by path: a descriptor in a probe that never
// returns would keep the tmpfs around a hung mount busy.
func probe(ctx context.Context, sites []*site) {
	var running sync.WaitGroup
	slots := make(chan struct{}, probesAtOnce)
	for _, s := range sites {
		switch top := s.top(); {
		case top == nil, s.handle() != s && s.handle().top() != nil && s.handle().top().HasServer():
			// The path leads elsewhere, or through a mount that can itself hang.
		case !top.HasServer() && !top.MayHoldDisk():
			s.health.Health = report.Healthy // the kernel's memory always answers, and asking would set off an automount
		default:
			slots <- struct{}{}
			running.Add(1)
			go func() {
				defer running.Done()
				s.health = health.ProbePath(ctx, s.path, top, deadline.Probe)
				<-slots
			}()
		}
	}
	running.Wait()
}

// state judges a mount point that should have one healthy mount. s is nil if the table has nothing there.
func (s *site) state() (State, string) {
	switch {
	case s == nil:
		return Uncertain, "nothing is mounted there"
	case s.top() == nil:
		return Uncertain, "its mount is hidden"
	case s.health.Health == report.Healthy:
		return Mounted, ""
	case s.health.Cause == nil:
		return Uncertain, "its mount could not be asked"
	case s.broken():
		return Uncertain, "its mount is " + string(s.health.Health) + ": " + s.health.Cause.Error()
	}
	return Uncertain, "its mount could not be asked: " + s.health.Cause.Error()
}
