package survey

import (
	"context"

	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// findHolders looks at all the mounts that nobody should be using, and at those of a running pod that are out of the ordinary.
func (s *surveyor) findHolders(ctx context.Context) {
	places := map[*Point]mounttable.Place{}
	wanted := map[mounttable.Place]bool{}
	want := func(points []*Point, all bool) {
		for _, p := range points {
			if !all && p.isOrdinary() {
				continue
			}
			if place, ok := s.Table.PlaceUnder(p.First()); ok {
				places[p], wanted[place] = place, true
			}
		}
	}
	for _, p := range s.Pods {
		want(p.Points, p.Idle())
	}
	for _, st := range s.Staged {
		want(st.Points, len(st.Pods) == 0)
	}
	for _, p := range s.Others {
		if p.Broken() {
			want([]*Point{p}, true)
		}
	}
	if len(wanted) == 0 {
		return
	}
	found := s.eng.Holders.OnEach(ctx, s.Table, wanted)
	if found.Incomplete != nil {
		s.Unread = append(s.Unread, "there may be more holders: "+found.Incomplete.Error())
	}
	holds := map[mounttable.Place][]holders.Hold{}
	for _, hold := range found.Holds {
		for _, place := range hold.Places {
			holds[place] = append(holds[place], hold)
		}
	}
	for p, place := range places {
		p.Holders = holders.Holders(holds[place])
	}
}
