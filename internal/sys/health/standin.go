package health

import (
	"errors"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// StandInSource names an empty, read-only tmpfs that covers a mount point in place of a dead mount.
// Without it, a container that restarts before the volume is back would write to the node's own disk.
const StandInSource = "unstick-dead-volume"

var errStandIn = errors.New("it stands in for a dead mount that has not been replaced yet")

// IsStandIn reports whether m is such a tmpfs. It answers every question, and still counts as dead.
func IsStandIn(m *mounttable.Mount) bool { return m.Type == "tmpfs" && m.Source == StandInSource }
