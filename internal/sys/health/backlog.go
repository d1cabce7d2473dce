package health

import "time"

// Backlog is what suggests that a FUSE daemon which answers is still behind with its work.
type Backlog struct {
	// Unanswered is how long a statfs has been open. A daemon with a write-back cache answers a getattr from that cache,
	// but a statfs only once its backend does. umount(8) waits for one.
	Unanswered time.Duration
	// CatchUp is how much longer to leave a daemon that has just answered late. Its uploads have only now gone on.
	CatchUp time.Duration
	// Prompt says that a statfs which this caller asked was answered in time, and that there is nothing to catch up with.
	Prompt bool
}
