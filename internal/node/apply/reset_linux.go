package apply

import (
	"context"

	"github.com/unstick/unstick/internal/node/survey"
)

// removeOther leaves the files beneath the mount for the next survey to find.
func (a *applier) removeOther(ctx context.Context, point *survey.Point) error {
	if err := a.uncover(ctx, point.Path); err != nil || point.Path != a.Node.PodsDir {
		return err
	}
	// Without it the next scan would not take this for a kubelet's root.
	return a.withEntry(point.Path, putBack)
}
