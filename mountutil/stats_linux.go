package mountutil

import (
	"context"

	"github.com/unstick/unstick/internal/mount/volumestats"
	"github.com/unstick/unstick/internal/sys/engine"
)

// Stats measures the volume that is mounted at path, for NodeGetVolumeStats. A sick volume is an answer and not
// an error: Usage.Cause says that it is dead, hung, not mounted, cannot be measured,
// or has gone read-only under a writable mount.
//
// A volume is hung after 10 s of silence, or shortly before ctx's deadline, so that the answer still reaches the kubelet.
// However often that is asked, it blocks no more threads. A missing path gives an error that os.IsNotExist accepts.
func Stats(ctx context.Context, path string) (Usage, error) {
	return volumestats.Of(ctx, engine.Default(), path)
}
