// Package ensuremount mounts under a deadline, and makes a mount that may be there already.
package ensuremount

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/report"
)

// ErrMismatch means that the target has another mount than the one that was asked for.
var ErrMismatch = errors.New("a different mount is there")

// Spec describes a mount. It is public as mountutil.Spec, which describes the fields.
type Spec struct {
	Source, Target, FSType    string
	Options, SensitiveOptions []string
	Mount, Mounted            func(context.Context) error
	Heal                      bool
}

func (s Spec) options() []string {
	return strings.Split(strings.Join(slices.Concat(s.Options, s.SensitiveOptions), ","), ",")
}

func (s Spec) has(options ...string) bool {
	return slices.ContainsFunc(s.options(), func(given string) bool { return slices.Contains(options, given) })
}

func (s Spec) isBind() bool { return s.has("bind", "rbind") }

// check refuses what is wrong whatever the node looks like.
func (s Spec) check(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case s.Source == "" && s.Mount == nil:
		return errors.New("the source is empty")
	case s.isBind() && !filepath.IsAbs(s.Source):
		return fmt.Errorf("the source of a bind must be absolute, and is %s", report.Quote(s.Source))
	}
	return checkTarget(s.Target)
}

// copied returns the Spec with slices of its own. A mount may outlive its caller, who is then free to change them.
func (s Spec) copied() Spec {
	s.Options, s.SensitiveOptions = slices.Clone(s.Options), slices.Clone(s.SensitiveOptions)
	return s
}

// masked returns err with the sensitive options hidden in its text. Every error of a call needs that: upstream's
// mounter passes on a helper's output, and a mismatch names flags.
func (s Spec) masked(err error) error {
	if err == nil {
		return nil
	}
	if text := mounter.Mask(err.Error(), s.SensitiveOptions); text != err.Error() {
		return maskedError{text: text, cause: err}
	}
	return err
}

// maskedError has no Unwrap, so that nothing which prints a chain of errors reaches the secrets.
type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string        { return e.text }
func (e maskedError) Is(target error) bool { return errors.Is(e.cause, target) }

func (e maskedError) As(target any) bool {
	found := errors.As(e.cause, target)
	if kind, isText := target.(*mount.MountError); found && isText {
		kind.Message = e.text
	}
	return found
}
