package reconstruct

import (
	"time"

	"github.com/unstick/unstick/internal/mounter"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/podprocs"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
)

// run is one call of Apply.
type run struct {
	// persistent is for a mount point of the layout, and ephemeral for the pod's own storage.
	persistent, ephemeral unmount.Options
	processes             recent[map[string][]Process]
	resurvey              recent[*survey]
}

func newRun(chosen planOptions, observer *report.Observer) *run {
	options := unmount.Options{DelegateFor: mounter.DelegateFor(chosen.mounter), Observer: observer}
	r := &run{persistent: options, ephemeral: options}
	r.ephemeral.Ephemeral = true
	return r
}

// recent keeps an answer about the whole node for ten times as long as it took to get.
// Asking before every step would make a plan's time grow with the square of its size.
type recent[T any] struct {
	value   T
	expires time.Time
}

func (r *recent[T]) get(ask func() (T, error)) (T, error) {
	began := time.Now()
	if began.Before(r.expires) {
		return r.value, nil
	}
	value, err := ask()
	if err == nil {
		r.value, r.expires = value, time.Now().Add(10*time.Since(began))
	}
	return value, err
}

func findProcesses() (map[string][]Process, error) {
	table, err := mounttable.Read()
	if err != nil {
		return nil, err
	}
	return podprocs.Find(table)
}
