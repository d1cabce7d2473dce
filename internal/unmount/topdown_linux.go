package unmount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// topDown is the way without eviction: it unmounts each childless mount that can be reached
// and whose unmount takes no other path's mount. obstacle says why the site was not evicted.
func (r *removal) topDown(ctx context.Context, s *site, elsewhere []*mounttable.Table, obstacle error) error {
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
		if other := s.foreignEchoOf(m, elsewhere); other != nil && !s.isOwnDuplicate(m) {
			reason = cmp.Or(reason, fmt.Errorf("unmounting %s would also unmount %s", report.Quote(m.Point), report.Quote(other.Point)))
			continue
		}
		err := r.unmountLeaf(ctx, s, m)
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
		reason = fmt.Errorf("%s at %s is hidden under another mount", hidden, report.Quote(hidden.Point))
	}
	return fmt.Errorf("%w; it cannot be evicted: %s", reason, obstacle.Error())
}

var errCovered = errors.New("the mount is covered by another")

func (r *removal) unmountLeaf(ctx context.Context, s *site, m *mounttable.Mount) error {
	if m == s.top() {
		return r.plain(ctx, r.layerOn(s, m))
	}
	inside, ok := strings.CutPrefix(m.Point, s.top().Point+"/")
	if !ok {
		return errCovered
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
	return r.plain(ctx, layer{entry: at.Entry{Dir: fd, Name: name, Path: m.Point}, mount: m})
}
