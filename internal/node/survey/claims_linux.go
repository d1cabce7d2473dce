package survey

import (
	"context"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// A disk that is claimed takes a second to show that it stays so.
const claimsAtOnce = 64

// findClaims looks at the bare mount points for a disk that an earlier cleanup has unmounted, and that is still in use.
func (s *surveyor) findClaims(ctx context.Context) {
	var looks []func()
	for _, p := range s.Pods {
		for _, v := range p.Volumes {
			if v.Point == nil && v.Plugin != "" && !v.Block && !p.Running() {
				looks = append(looks, func() { v.Claim = s.pods.claimAt(ctx, v.Path) })
			}
		}
	}
	for _, st := range s.Staged {
		if st.Point() == nil && !st.Block {
			looks = append(looks, func() { st.Claim = s.plugins.claimAt(ctx, st.Path) })
		}
	}
	deadline.Each(looks, claimsAtOnce, func(look func()) { look() })
}

func (a Area) claimAt(ctx context.Context, path string) (claim error) {
	parent, name := dirfd.Split(path)
	// A directory that cannot be opened has been reported by whoever listed it.
	if dir, err := a.openDir(parent); err == nil {
		defer dir.Close()
		claim = unmount.StillClaimed(ctx, a.node.eng, dir.Entry(name))
	}
	return claim
}
