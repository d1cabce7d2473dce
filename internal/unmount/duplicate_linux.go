package unmount

import (
	"slices"

	"github.com/unstick/unstick/internal/mounttable"
)

// isOwnDuplicate reports whether the top layer m repeats the one beneath it, because the same source was bound here
// again. Each such bind left copies on the source, which only an unmount takes away: after evictions they would multiply.
//
// That unmount takes all the duplicates at once, here and elsewhere, so none may be somebody's own bind of the source
// over itself. Such a bind gives the same tree, and only the order of the table tells the two apart.
func (s *site) isOwnDuplicate(m *mounttable.Mount) bool {
	beneath := s.table.Parent(m)
	if m != s.top() || beneath.Point != m.Point || !m.Shows(beneath) || m.Options != beneath.Options {
		return false
	}
	// The stack that the path leads to may be a later clone, which has lost the order.
	byPosition := func(a, b *mounttable.Mount) int { return s.table.Position(a) - s.table.Position(b) }
	stack := s.table.Stack(slices.MinFunc(s.table.On(s.place), byPosition))
	var ours []int
	foreign := map[string][]int{}
	for _, echo := range append(mounttable.Echoes(m, s.table), mounttable.Located{Mount: m}) {
		switch position := s.table.Position(echo.Mount); {
		case !echo.Shows(m):
			return false
		case slices.Contains(stack, echo.Mount):
			ours = append(ours, position)
		case !slices.Contains(s.mounts, echo.Mount):
			foreign[echo.Point] = append(foreign[echo.Point], position)
		}
	}
	slices.Sort(ours)
	firstBind := s.table.Position(stack[max(len(stack)-1-len(ours), 0)])
	for _, theirs := range foreign {
		if slices.Sort(theirs); !areCopies(theirs, ours, firstBind) {
			return false
		}
	}
	return true
}

// areCopies takes the sorted positions in the table of another path's duplicates and of ours.
// Each bind doubles both stacks, so the binds begin at the 1st, 2nd, 4th and 8th duplicate,
// and the mount that a bind was asked for is listed before its copies.
func areCopies(theirs, ours []int, firstBind int) bool {
	if len(theirs) > len(ours) {
		return false
	}
	for n := 1; n <= len(theirs); n *= 2 {
		// A copy that is listed even before our first bind shows that the namespace was copied, and the order lost.
		if firstBind < theirs[n-1] && theirs[n-1] < ours[n-1] {
			return false
		}
	}
	return true
}
