package holders

import (
	"context"
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Survey is the holders of many places.
type Survey struct {
	Holders map[mounttable.Place][]report.Holder
	// Incomplete says why there may be more.
	Incomplete error
}

var surveys = deadline.Group[Survey]{}

// OfPlaces names the holders of any number of places. It goes from each held mount up to the places,
// where OnEach passes over every table for each place. It is for a report, and is no ground for an eviction.
func OfPlaces(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) Survey {
	if len(places) == 0 {
		return Survey{}
	}
	ctx, cancel := context.WithTimeout(ctx, deadline.Share(ctx, scanLimit))
	defer cancel()
	found, err := surveys.Do(ctx, "", func() (Survey, error) { return survey(ctx, own, places) })
	if err != nil {
		return Survey{Incomplete: fmt.Errorf("the scan for holders did not finish: %w", err)}
	}
	return found
}

func survey(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) (Survey, error) {
	all, err := tasks()
	if err != nil {
		return Survey{}, err
	}
	views := newViews(own)
	for _, t := range all {
		views.add(t)
	}
	under := map[int][]mounttable.Place{}
	devices := map[mounttable.Device]bool{}
	concerned := map[*mounttable.Table]bool{}
	for _, table := range views.tables {
		for i := range table.Mounts {
			if place, ok := table.PlaceUnder(&table.Mounts[i]); ok && places[place] {
				concerned[table] = true
				for _, m := range table.Subtrees(&table.Mounts[i]) {
					under[m.ID], devices[m.Device] = append(under[m.ID], place), true
				}
			}
		}
	}
	found := Survey{Holders: map[mounttable.Place][]report.Holder{}, Incomplete: views.failure}
	for _, t := range all {
		if ctx.Err() != nil {
			return Survey{}, ctx.Err()
		}
		references, err := t.references(func(device mounttable.Device) bool { return devices[device] || device.Major == 0 })
		if err != nil && found.Incomplete == nil && concerned[views.byTask[t]] {
			found.Incomplete = fmt.Errorf("pid %d cannot be inspected: %w", t.pid, err)
		}
		for _, r := range references {
			for _, place := range under[r.mountID] {
				if holder := t.holder(r.use); !slices.Contains(found.Holders[place], holder) {
					found.Holders[place] = append(found.Holders[place], holder)
				}
			}
		}
	}
	return found, nil
}
