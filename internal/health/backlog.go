package health

import "time"

// Backlog is what suggests that a FUSE daemon which answers is still behind with its work. It is the zero value if nothing does.
type Backlog struct {
	// Unanswered is how long a statfs has been open. A daemon with a write-back cache answers a getattr from that cache,
	// but a statfs only once its backend does. umount(8) waits for one.
	Unanswered time.Duration
	// CatchUp is how much longer to leave a daemon that has just answered late. Its uploads have only now gone on.
	CatchUp time.Duration
}
