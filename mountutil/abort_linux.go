package mountutil

import (
	"context"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Abort cuts the connection of the FUSE or network mount at path, so that the calls that are blocked in it fail.
// It hits all who share the connection, in other pods too, and loses what they have not written yet. It does not
// check that the mount is hung: ask Probe or Stats first. It unmounts nothing, and needs no /sys/fs/fuse.
//
// A FUSE mount is dead afterwards. NFS only fails the requests that are under way. A path that is no mount point
// gives an error, and a mount without a server, such as a disk, one that wraps errors.ErrUnsupported.
func Abort(ctx context.Context, path string) error {
	return report.PathError("abort", path, mounter.Abort(ctx, engine.Default(), path))
}
