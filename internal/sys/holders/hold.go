// Package holders finds the processes that keep a mount or a device in use, in every mount namespace.
// It reads /proc and asks nothing of the mounted file systems.
package holders

import (
	"slices"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Hold is one holder's use of one mount.
type Hold struct {
	Holder report.Holder
	Mount  mounttable.Located
	// Places holds those of the places that were asked about whose eviction would drop the mount.
	Places []mounttable.Place
	// Link leads to the held file. It is empty when the holder is no process.
	Link string
	// Loop is the number of the loop device that is the holder, if one is.
	Loop mounttable.Device
}

// Result is what a scan found.
type Result struct {
	Holds []Hold
	// Suspects hold some file in a way that does not show which: they are blocked in a call that changes it by its path,
	// or it is in transit on their socket, or registered with their io_uring. They matter to a server's mount alone.
	Suspects []report.Holder
	// Incomplete says why there may be holders that were not found. It is nil after a complete scan.
	Incomplete error
	// Unfinished says that the scan was still running when the caller's time ran out.
	Unfinished bool
}

// Holders lists each holder once.
func Holders(holds []Hold) []report.Holder {
	var all []report.Holder
	for _, hold := range holds {
		if !slices.Contains(all, hold.Holder) {
			all = append(all, hold.Holder)
		}
	}
	return all
}
