package unmount

import (
	"context"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
)

// StillClaimed returns the error that a cleanup of the entry would give for a disk that has been unmounted there and is
// not free yet, or nil. It changes nothing, and does not count an unmount that is still flushing.
func StillClaimed(ctx context.Context, eng *engine.Engine, e dirfd.Entry) error {
	noted := releases{eng: eng, top: e}
	if noted.isFlushing() {
		return nil
	}
	for _, note := range noted.notes {
		if isStillInUse(ctx, eng, note) {
			return explainClaim(eng, note)
		}
	}
	return nil
}
