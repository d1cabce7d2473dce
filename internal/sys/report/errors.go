// Package report holds what the library tells its callers: errors, events and health.
// It builds on every operating system.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// ErrPending means that data may still be on its way to the volume's storage.
var ErrPending = errors.New("an unmount is still flushing; call again later")

// Pending is ErrPending with another reason.
type Pending string

func (p Pending) Error() string { return string(p) }

// Unwrap returns ErrPending.
func (Pending) Unwrap() error { return ErrPending }

// ErrNotEmpty means that the mounts are gone, and that the files beneath the mount point were kept.
var ErrNotEmpty = fmt.Errorf("%w: what lies beneath the mount point was kept", syscall.ENOTEMPTY)

// Holder keeps a mount or a device in use. It is public as mountutil.Holder, which describes the fields.
type Holder struct {
	PID  int    `json:"pid,omitempty"`
	Name string `json:"name"`
	Use  string `json:"use"`
}

func (h Holder) String() string {
	if h.PID == 0 {
		return fmt.Sprintf("%s (%s)", Quote(h.Name), h.Use)
	}
	return fmt.Sprintf("pid %d (%s, %s)", h.PID, Quote(h.Name), h.Use)
}

// BusyError means that a mount or a loop device is in use, and was left in place.
// It is public as mountutil.BusyError, which describes the fields.
type BusyError struct {
	Path    string
	What    string
	Holders []Holder
}

// Error contains "target is busy", which CSI drivers look for in upstream's errors.
func (e *BusyError) Error() string {
	names := cmp.Or(NameSome(e.Holders), "the kernel, a blocked system call, or a process that cannot be seen from here")
	return fmt.Sprintf("%s: target is busy: %s is in use by %s", Quote(e.Path), e.What, names)
}

// Unwrap returns EBUSY.
func (e *BusyError) Unwrap() error { return syscall.EBUSY }

// PathError puts an operation and its path before err, unless err starts with that path. It returns nil for nil.
func PathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if strings.HasPrefix(err.Error(), Quote(path)+": ") {
		return fmt.Errorf("%s %w", op, err)
	}
	return fmt.Errorf("%s %s: %w", op, Quote(path), err)
}

// Failures gathers the errors of a job that goes on after each. It keeps only the first few.
type Failures struct {
	kept    []error
	dropped int
}

const failuresKept = 8

// Add records err, unless it is nil.
func (f *Failures) Add(err error) {
	switch {
	case err == nil:
	case len(f.kept) < failuresKept:
		f.kept = append(f.kept, err)
	default:
		f.dropped++
	}
}

// Err returns the failures as an error of one line, or nil.
func (f *Failures) Err() error {
	if len(f.kept) == 0 {
		return nil
	}
	all := f.kept[0]
	for _, err := range f.kept[1:] {
		all = fmt.Errorf("%w; %w", all, err)
	}
	if f.dropped > 0 {
		all = fmt.Errorf("%w; and %d more", all, f.dropped)
	}
	return all
}
