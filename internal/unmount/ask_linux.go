package unmount

import (
	"context"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// askByAnyPath probes the directory that m shows. A mount that is covered, or is another namespace's, can still be
// asked through a holder's link, or through another mount of the same directory.
func (r *removal) askByAnyPath(ctx context.Context, m *mounttable.Mount, limit time.Duration) health.Result {
	if m.ID == r.top {
		return health.Probe(ctx, r.entry, m, health.Wait{Limit: limit, EveryQuestion: r.facts.Delegated})
	}
	if r.facts.Holders != nil {
		for _, hold := range r.facts.Holders.Holds {
			if hold.Link != "" && hold.Mount.ID == m.ID {
				// Another file's error says nothing about the mount, but a connection that has ended does.
				held := *m
				held.Root = hold.Link
				if result := health.ProbePath(ctx, hold.Link, &held, limit); result.IsDead() && held.IsFUSE() {
					return result
				}
				break
			}
		}
	}
	table := r.facts.Point.Table
	for _, other := range table.Of(m.Device) {
		// Not by a path that leads through a server, which could block the lookup and stay busy by it.
		if other.Shows(m) && table.IsVisible(other) && !slices.ContainsFunc(table.Above(other), r.mayBlock) {
			return health.ProbePath(ctx, other.Point, other, limit)
		}
	}
	return health.Result{Health: report.Unknown, Cause: errCovered}
}

// mayBlock is false for the mount that holds the mount point, which has answered for that.
func (r *removal) mayBlock(m *mounttable.Mount) bool {
	return m.HasServer() && r.facts.Health[m.Content()].Health != report.Healthy && m.ID != r.entry.DirMount
}
