package unmount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/evict"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// topDown is the way without eviction: it unmounts each childless mount that can be reached
// and whose unmount takes no other path's mount.
func (r *removal) topDown(ctx context.Context, s *site, v verdict) error {
	var reason error
	progress := false
	var candidates []*mounttable.Mount
	if len(s.layers) > 0 {
		candidates = s.table.Subtrees(s.layers[0])
	}
	for _, m := range slices.Backward(candidates) {
		if len(s.table.Children(m)) > 0 {
			continue
		}
		if other := s.foreignEchoOf(m, v.elsewhere); other != nil && !s.isOwnDuplicate(m) {
			reason = cmp.Or(reason, fmt.Errorf("unmounting %s would also unmount %s", report.Quote(m.Point), report.Quote(other.Point)))
			continue
		}
		err := r.unmountLeaf(ctx, s, m, v)
		var refused *refusal
		switch {
		case err == nil:
			progress = true
		case errors.As(err, &refused):
			reason = refused.explain(m.Point)
		case !errors.Is(err, errCovered):
			return err
		}
	}
	var busy *report.BusyError
	if progress || errors.As(reason, &busy) && r.backoff.Wait(ctx, busyPatience) {
		return errAgain
	}
	if reason == nil {
		hidden := s.mounts[len(s.mounts)-1]
		return fmt.Errorf("%s at %s is hidden under another mount", hidden, report.Quote(hidden.Point))
	}
	return reason
}

var errCovered = errors.New("the mount is covered by another")

func (r *removal) unmountLeaf(ctx context.Context, s *site, m *mounttable.Mount, v verdict) error {
	if m == s.top() {
		return r.plainOrLazy(ctx, s, r.layerOn(m), v)
	}
	route := s.table.Route(s.top(), m.Point)
	inside, ok := strings.CutPrefix(m.Point, s.top().Point+"/")
	if !ok || route[len(route)-1] != m {
		return errCovered
	}
	for i, passed := range route[:len(route)-1] {
		if passed.HasServer() && route[i+1].Point != passed.Point {
			if result := health.ProbePath(ctx, passed.Point, passed, deadline.Share(ctx, deadline.Probe)); result.Health != report.Healthy {
				return &refusal{mount: m, cause: fmt.Errorf("%s lies inside a mount that is %s", report.Quote(m.Point), result.Health)}
			}
		}
	}
	// The way leads through other people's file systems, so it follows no symlink and ends with a check of the ID.
	dir, name := at.Split("/" + r.entry.Name + "/" + inside)
	fd, err := at.Descend(r.entry.Dir, dir[1:], at.StepInto)
	if err != nil {
		return errCovered
	}
	defer at.Close(fd)
	if id, err := at.MountID(fd, name); err != nil || id != m.ID {
		return errCovered
	}
	return r.plainOrLazy(ctx, s, layer{entry: at.Entry{Dir: fd, Name: name, Path: m.Point}, mount: m}, v)
}

// plainOrLazy detaches a busy layer where the verdict would have let it be evicted, had that been possible.
func (r *removal) plainOrLazy(ctx context.Context, s *site, l layer, v verdict) error {
	err := r.plain(ctx, l)
	var refused *refusal
	if !errors.As(err, &refused) || !refused.busy() || v.doubt != nil || !evict.Enabled() || s.foreignEchoOf(l.mount, v.elsewhere) != nil {
		return err
	}
	if !r.mayAbandon(s, []*mounttable.Mount{l.mount}) && !r.isBroken(ctx, l.entry, l.mount) {
		return err
	}
	l.delegate, l.flags = nil, unix.MNT_DETACH
	return r.plain(ctx, l)
}
