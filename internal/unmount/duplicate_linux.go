package unmount

import (
	"math/bits"
	"slices"

	"github.com/unstick/unstick/internal/mounttable"
)

// pile is the duplicates at one path that an unmount of ours would take.
type pile struct {
	// positions is their places in the table, in order.
	positions []int
	// expendable says that the path keeps a mount of its own, of the same directory with the same flags.
	expendable bool
}

// start returns the position at which the nth bind from the last began in this pile. Each bind doubles
// every pile that exists, so the binds begin at a pile's 1st, 2nd, 4th and 8th duplicate.
func (p *pile) start(n int) (position int, tookPart bool) {
	if binds := bits.Len(uint(len(p.positions))); n < binds {
		return p.positions[1<<(binds-1-n)-1], true
	}
	return 0, false
}

// isOwnDuplicate reports whether the top layer m repeats the one beneath it, because the same source was bound here
// again. Each such bind left copies on the source, which only an unmount takes away: after evictions they would multiply.
//
// That unmount takes all the duplicates at once, here and elsewhere, so none may be a mount that somebody else asked for
// and needs, such as the host's bind of a directory over itself. That gives the same tree, and only the table's order
// tells the two apart: the mount that a bind was asked for is listed before its copies.
func (s *site) isOwnDuplicate(m *mounttable.Mount) bool {
	beneath := s.table.Parent(m)
	if m != s.top() || beneath.Point != m.Point || !m.Shows(beneath) || m.Options != beneath.Options {
		return false
	}
	// The stack that the path leads to may be a later clone, which has lost the order.
	byPosition := func(a, b *mounttable.Mount) int { return s.table.Position(a) - s.table.Position(b) }
	stack := s.table.Stack(slices.MinFunc(s.table.On(s.place), byPosition))
	ours, piles, ok := s.pilesOf(m, stack)
	if !ok {
		return false
	}
	firstBind := s.table.Position(stack[max(len(stack)-1-len(ours.positions), 0)])
	anyOurs := false
	for n := 0; ; n++ {
		var origin *pile
		var began int
		for _, p := range piles {
			if position, tookPart := p.start(n); tookPart && (origin == nil || position < began) {
				origin, began = p, position
			}
		}
		_, weTookPart := ours.start(n)
		switch {
		case origin == nil:
			return anyOurs
		// A copy that is listed even before our first bind shows that the namespace was copied, and the order lost.
		case origin == ours, weTookPart && began < firstBind:
			anyOurs = true
		case !origin.expendable:
			return false
		}
	}
}

// pilesOf returns the pile in our stack, and all piles with that one. It reports false if
// an unmount of m would take a mount that is no duplicate.
func (s *site) pilesOf(m *mounttable.Mount, stack []*mounttable.Mount) (ours *pile, all map[string]*pile, ok bool) {
	taken := append(mounttable.Echoes(m, s.table), mounttable.Located{Mount: m})
	onSite := map[*mounttable.Mount]bool{}
	for _, own := range s.mounts {
		onSite[own] = true
	}
	ours = &pile{}
	all = map[string]*pile{"": ours}
	for _, echo := range taken {
		p := ours
		switch {
		case !echo.Shows(m):
			return nil, nil, false
		case slices.Contains(stack, echo.Mount):
		case onSite[echo.Mount]:
			continue
		default:
			if all[echo.Point] == nil {
				all[echo.Point] = &pile{expendable: true}
			}
			p = all[echo.Point]
			p.expendable = p.expendable && s.repeatsOwnersMount(echo.Mount)
		}
		p.positions = append(p.positions, s.table.Position(echo.Mount))
	}
	for _, p := range all {
		slices.Sort(p.positions)
	}
	return ours, all, true
}

// repeatsOwnersMount reports whether m only repeats the layer beneath it, and that layer is one that the path's owner
// asked for. A layer that lies over a different mount may have propagated there, and is then no stand-in for m.
func (s *site) repeatsOwnersMount(m *mounttable.Mount) bool {
	under := s.table.Parent(m)
	if under.Point != m.Point || !under.Shows(m) || under.Options != m.Options {
		return false
	}
	lower := s.table.Parent(under)
	return lower == nil || lower.Point != m.Point || lower.Shows(m)
}
