package unmount

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// StillClaimed returns the error that a cleanup of the entry would give for a disk that has been unmounted there and is
// not free yet, or nil. It changes nothing, and does not count an unmount that is still flushing.
func StillClaimed(ctx context.Context, eng *engine.Engine, e dirfd.Entry) error {
	noted := diskReleases{eng: eng, top: e}
	if noted.isFlushing() {
		return nil
	}
	claim := claimCheck{eng: eng}
	for _, note := range noted.notes {
		if claim.stands(ctx, note) {
			return claim.explain(note)
		}
	}
	return nil
}

// The last reference to a file system can take a moment to go, with a thread or a namespace that is ending.
const releasePatience = time.Second

// claimCheck asks whether disks that have been unmounted are still in use.
type claimCheck struct {
	eng *engine.Engine
	// tables are those of all namespaces in sight, as stands last read them.
	tables []*mounttable.Table
}

// stands is false for a disk that has another mount, whose use is then that mount's business.
func (c *claimCheck) stands(ctx context.Context, note diskNote) bool {
	if !note.Last && holders.BlindSpot() != nil {
		return false // it may have been a bind of a mount that is out of sight, which would keep it for good
	}
	if !note.isClaimed() || c.isMountedInSight(ctx, mounttable.DeviceOf(note.FileSystem)) {
		return false
	}
	for backoff := c.eng.Backoff(); note.isClaimed(); {
		if !backoff.Wait(ctx, releasePatience) {
			return true
		}
	}
	return false
}

// isMountedInSight passes over a table that cannot be read, which leaves the disk busy.
func (c *claimCheck) isMountedInSight(ctx context.Context, disk mounttable.Device) bool {
	lists := func(table *mounttable.Table) bool { return len(table.Of(disk)) > 0 }
	var tables []*mounttable.Table
	if own, err := c.eng.Mounts.Read(); err == nil {
		if lists(own) {
			return true
		}
		tables = append(tables, own)
	}
	others, _ := c.eng.Holders.Elsewhere(ctx)
	c.tables = slices.Concat(tables, others)
	return slices.ContainsFunc(others, lists)
}

// explain names what can be seen to use a disk whose claim stands.
func (c *claimCheck) explain(note diskNote) error {
	busy := &report.BusyError{Path: note.Point, What: note.What, Holders: c.eng.Holders.OfDevice(note.Device)}
	for _, table := range c.tables {
		for i := range table.Mounts {
			holder := report.Holder{Name: table.Mounts[i].Point, Use: "overlay"}
			if hasLayerUnder(&table.Mounts[i], note.Point) && !slices.Contains(busy.Holders, holder) {
				busy.Holders = append(busy.Holders, holder)
			}
		}
	}
	// An open descriptor of the device is no claim on it, unless it is exclusive.
	if slices.ContainsFunc(busy.Holders, func(h report.Holder) bool { return h.PID == 0 }) {
		return fmt.Errorf("%w; it is unmounted here, and the device is not free yet", busy)
	}
	return fmt.Errorf("%w; it is unmounted here, and the device is not free yet: a copy may be mounted or held in another namespace, "+
		"an overlay may have a layer on it, or it may be frozen (then mount it again, and run fsfreeze -u)", busy)
}

func hasLayerUnder(m *mounttable.Mount, dir string) bool {
	return m.Type == "overlay" && slices.ContainsFunc(mounttable.SplitOptions(m.SuperOptions), func(option string) bool {
		_, layers, _ := strings.Cut(option, "=")
		return slices.ContainsFunc(strings.Split(layers, ":"), func(layer string) bool { return dirfd.Within(layer, dir) })
	})
}
