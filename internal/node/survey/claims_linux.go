package survey

import (
	"context"
	"sync"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// A disk that is claimed takes a second to show that it stays so.
const claimsAtOnce = 64

// findClaims looks at the bare mount points for a disk that an earlier cleanup has unmounted, and that is still in use.
func (s *surveyor) findClaims(ctx context.Context) {
	var running sync.WaitGroup
	slots := make(chan struct{}, claimsAtOnce)
	look := func(a Area, path string, claim *error) {
		slots <- struct{}{}
		running.Add(1)
		go func() {
			defer running.Done()
			*claim = a.claimAt(ctx, path)
			<-slots
		}()
	}
	for _, p := range s.Pods {
		for _, v := range p.Volumes {
			if v.Point == nil && v.Plugin != "" && !v.Block && !p.Running() {
				look(s.pods, v.Path, &v.Claim)
			}
		}
	}
	for _, st := range s.Staged {
		if st.Point() == nil && !st.Block {
			look(s.plugins, st.Path, &st.Claim)
		}
	}
	running.Wait()
}

func (a Area) claimAt(ctx context.Context, path string) (claim error) {
	parent, name := dirfd.Split(path)
	// A directory that cannot be opened has been reported by whoever listed it.
	if dir, err := a.openDir(parent); err == nil {
		defer dir.Close()
		claim = unmount.StillClaimed(ctx, dir.Entry(name))
	}
	return claim
}
