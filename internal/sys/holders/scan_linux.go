package holders

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Most processes have fewer descriptors than this, and so most holders are found before the large ones are read.
const firstDescriptors = 256

var errStopped = errors.New("the scan stopped at its first holders")

// pass is one reading of /proc, for all the queries that were open when it began.
type pass struct {
	*views
	guard     *deadline.Guard
	queries   []*query
	mounts    map[int]placed
	concerned map[*mounttable.Table][]mounttable.Place
}

// scan answers the queries by one pass. It runs on no caller's goroutine, so it hands a panic to those that are still open.
func (s *Scanner) scan(queries []*query, read func() (*views, error)) {
	p := &pass{guard: s.guard, queries: queries}
	caught := deadline.Catch(func() {
		if p.begin(read) {
			p.run()
		}
	})
	finish(p.queries, func(q *query) bool { q.caught = caught; return true })
}

// begin finds the mounts that the queries are about. It reports false if the tables cannot be read.
func (p *pass) begin(read func() (*views, error)) bool {
	v, err := read()
	if err != nil {
		for _, q := range p.queries {
			q.result.Incomplete = err
		}
		return false
	}
	places := map[mounttable.Place]bool{}
	for _, q := range p.queries {
		maps.Copy(places, q.places)
		q.result.Incomplete = v.failure
	}
	p.views = v
	p.mounts, p.concerned = v.mountsOn(places)
	return true
}

func (p *pass) run() {
	devices := map[mounttable.Device]bool{}
	// A mapping can show another device than the table does, as on btrfs and overlay.
	anyDevice, anyServer := false, false
	for _, m := range p.mounts {
		devices[m.Device] = true
		anyDevice = anyDevice || m.MayHoldDisk() && m.Device.Major == 0
		anyServer = anyServer || m.HasServer()
	}
	isWanted := func(mountID int) bool { return p.mounts[mountID].Mount != nil }
	var large []task
	for _, t := range p.tasks {
		p.record(t, t.links(p.guard, func(device mounttable.Device) bool { return anyDevice || devices[device] }))
		open, more := t.descriptors(firstDescriptors, isWanted)
		if p.record(t, open); more {
			large = append(large, t)
		}
		if anyServer && len(p.concerned[p.byTask[t]]) > 0 && t.isBlockedWriting() {
			p.suspect(t, "blocked system call")
		}
	}
	for _, t := range large {
		if p.queries = finish(p.queries, (*query).stopIfAnswered); len(p.queries) == 0 {
			return
		}
		open, _ := t.descriptors(0, isWanted)
		p.record(t, open)
	}
}

func (q *query) stopIfAnswered() bool {
	if q.extent == EveryHolder || len(q.result.Holds) == 0 {
		return false
	}
	q.result.Incomplete = cmp.Or(q.result.Incomplete, errStopped)
	return true
}

// record passes what a task holds to the queries that it concerns. One reference to a mount stands for all of its kind.
func (p *pass) record(t task, r references) {
	type use struct {
		how     string
		mountID int
	}
	seen := map[use]bool{}
	for _, reference := range r.found {
		m, held := p.mounts[reference.mountID]
		if !held || seen[use{reference.use, m.ID}] {
			continue
		}
		seen[use{reference.use, m.ID}] = true
		hold := Hold{Holder: t.holder(reference.use), Mount: m.Located, Places: m.places, Link: reference.link}
		for _, q := range p.queries {
			if q.isAbout(m.places) {
				q.result.Holds = append(q.result.Holds, hold)
			}
		}
	}
	if r.opaque != "" {
		p.suspect(t, r.opaque)
	}
	if r.failure == nil {
		return
	}
	reason := r.failure.Error()
	if !errors.Is(r.failure, errStuck) {
		reason += " (that needs CAP_SYS_PTRACE)"
	}
	for _, q := range p.queries {
		// A process that is closed to us matters only if it lives where one of the mounts is.
		if q.result.Incomplete == nil && q.isAbout(p.concerned[p.byTask[t]]) {
			q.result.Incomplete = fmt.Errorf("pid %d cannot be inspected: %s", t.pid, reason)
		}
	}
}

// suspect names a task to the queries about the mounts in its namespace.
func (p *pass) suspect(t task, use string) {
	for _, q := range p.queries {
		if !q.isAbout(p.concerned[p.byTask[t]]) {
			continue
		}
		if holder := t.holder(use); !slices.Contains(q.result.Suspects, holder) {
			q.result.Suspects = append(q.result.Suspects, holder)
		}
	}
}

func (q *query) isAbout(places []mounttable.Place) bool {
	return slices.ContainsFunc(places, func(place mounttable.Place) bool { return q.places[place] })
}
