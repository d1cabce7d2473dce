package unmount

import (
	"context"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/evict"
)

// askByAnyPath probes the directory that m shows. A mount that is covered, or is another namespace's, can still be
// asked through a holder's link, through another mount of the same directory, or through a private copy.
func (r *removal) askByAnyPath(ctx context.Context, m *mounttable.Mount, limit time.Duration) health.Result {
	if m.ID == r.top {
		return r.eng.Health.Probe(ctx, r.entry, m, health.Wait{Limit: limit, EveryQuestion: r.facts.Delegated})
	}
	if r.facts.Holders != nil {
		for _, hold := range r.facts.Holders.Holds {
			if hold.Link != "" && hold.Mount.ID == m.ID {
				// Another file's error says nothing about the mount, but a connection that has ended does.
				held := *m
				held.Root = hold.Link
				if result := r.eng.Health.ProbePath(ctx, hold.Link, &held, limit); result.IsDead() && m.IsFUSE() {
					return result
				}
				break
			}
		}
	}
	table := r.facts.Point.Table
	// Not by a path that leads through a server, which could block the lookup and stay busy by it.
	reachable := slices.DeleteFunc(slices.Clone(table.Of(m.Device)), func(other *mounttable.Mount) bool {
		return !other.Shows(m) || slices.ContainsFunc(table.Above(other), r.mayBlock)
	})
	if i := slices.IndexFunc(reachable, table.IsVisible); i >= 0 {
		return r.eng.Health.ProbePath(ctx, reachable[i].Point, reachable[i], limit)
	}
	if len(reachable) == 0 {
		return health.Result{Health: report.Unknown, Cause: errCovered}
	}
	return r.eng.Health.ProbeOpened(ctx, func() (int, error) { return evict.OpenCovered(table, reachable[0]) }, m, limit)
}

// mayBlock is false for the mount that holds the mount point, which has answered for that.
func (r *removal) mayBlock(m *mounttable.Mount) bool {
	return m.HasServer() && r.facts.Health[m.Content()].Health != report.Healthy && m.ID != r.entry.DirMount
}
