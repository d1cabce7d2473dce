package unmount

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/evict"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// ErrNotMounted means that Layer found no mount on the path.
var ErrNotMounted = errors.New("not mounted")

// A wrapper around our mounter calls Layer from within Remove, which it must not wait for.
var (
	layerRemovals deadline.Group[struct{}]
	layerFlushing flushes
)

// Layer is umount(8) with a deadline: it gives the top layer at path one plain unmount, wherever
// that propagates to. It follows symlinks, evicts nothing, and leaves the mount point.
func Layer(ctx context.Context, path string, options Options) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	_, err := layerRemovals.Do(ctx, path, func() (struct{}, error) {
		resolved, err := at.Follow(path)
		if errors.Is(err, unix.ESTALE) {
			resolved, err = path, nil // the mount itself gave that, so the path is no symlink
		}
		if err == nil {
			resolved, err = at.Clean(resolved)
		}
		if err != nil {
			return struct{}{}, err
		}
		e, err := at.Open(resolved)
		if err != nil {
			return struct{}{}, err
		}
		defer e.Close()
		r := newRemoval(e, resolved, options)
		r.flushes = &layerFlushing
		err = r.oneLayer(ctx)
		if err == nil || errors.Is(err, ErrNotMounted) {
			err = cmp.Or(layerFlushing.wait(ctx, resolved), err)
		}
		return struct{}{}, err
	})
	return report.PathError("unmount", path, ExplainTimeout(ctx, path, err))
}

func (r *removal) topLayer() (*mounttable.Mount, error) {
	_, mounted, err := r.entry.Mounted()
	if errors.Is(err, unix.ESTALE) {
		if s, _ := survey(r.entry, unaskable); s != nil && s.top() != nil {
			return s.top(), nil
		}
	}
	if !mounted {
		return nil, cmp.Or(err, ErrNotMounted)
	}
	m, err := mounttable.Of(r.entry.Dir, r.entry.Name)
	if err == nil && m.ID != r.entry.DirMount {
		return m, nil
	}
	// Another caller may have taken it meanwhile.
	if _, mounted, _ := r.entry.Mounted(); !mounted {
		return nil, ErrNotMounted
	}
	return nil, cmp.Or(err, errAgain)
}

func (r *removal) oneLayer(ctx context.Context) error {
	m, err := r.topLayer()
	if err != nil {
		return err
	}
	l := layer{entry: r.entry, mount: m, delegate: r.delegateFor(m), unlocked: true}
	for {
		var refused *refusal
		if err := r.plain(ctx, l); !errors.As(err, &refused) {
			return err
		}
		if refused.busy() && r.backoff.Wait(ctx, forkPatience) {
			continue
		}
		unheld, failure := r.explainRefusal(ctx, refused)
		// Otherwise one IsMountPoint that timed out, and is still blocked, would keep a hung mount for good.
		if unheld && l.flags == 0 && evict.Enabled() && r.isBroken(ctx, r.entry, m) {
			l.delegate, l.flags = nil, unix.MNT_DETACH
			continue
		}
		if err := r.lastResort(ctx, m, failure); !errors.Is(err, errAgain) {
			return err
		}
	}
}

// explainRefusal names the holders of a busy mount. unheld says that it is busy, and that a scan found none.
func (r *removal) explainRefusal(ctx context.Context, refused *refusal) (unheld bool, failure error) {
	s, err := survey(r.entry, refused.mount.ID)
	if err != nil || s.top() == nil || !refused.busy() {
		return false, refused.explain(r.entry.Path)
	}
	scan := holders.On(ctx, s.table, s.place)
	found := holders.Holders(append(scan.Holds, loopHolds(s)...))
	for _, child := range s.table.Children(s.top()) {
		found = append(found, report.Holder{Name: child.Point, Use: "mount"})
	}
	return len(found) == 0 && !scan.CutShort, &report.BusyError{Path: r.entry.Path, What: s.top().String(), Holders: found}
}
