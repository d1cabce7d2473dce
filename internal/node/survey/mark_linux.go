package survey

import (
	"time"

	"golang.org/x/sys/unix"
)

// releasedAttribute holds the time of a release, in RFC 3339, so that a scan can tell a pod that waits for the kubelet's
// next retry from one that is stuck. The kubelet does not see it, and it goes with its directory. It is a stored format.
const releasedAttribute = "trusted.unstick.released"

// MarkReleased records a release on a pod's or a staged volume's directory. Without the mark a scan only calls the pod
// stuck for two more minutes, so a failure is ignored.
func (a Area) MarkReleased(dir string) {
	if d, err := a.openDir(dir); err == nil {
		defer d.Close()
		_ = unix.Fsetxattr(d.FD, releasedAttribute, time.Now().UTC().AppendFormat(nil, time.RFC3339), 0)
	}
}

// releasedAt returns the zero time if there is no mark.
func (a Area) releasedAt(dir string) time.Time {
	d, err := a.openDir(dir)
	if err != nil {
		return time.Time{}
	}
	defer d.Close()
	text := make([]byte, len(time.RFC3339))
	size, err := unix.Fgetxattr(d.FD, releasedAttribute, text)
	if err != nil {
		return time.Time{}
	}
	released, _ := time.Parse(time.RFC3339, string(text[:size])) // what is no time is no mark
	return released
}
