package apply

import (
	"context"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/report"
)

// detachAll detaches all the loop devices of a map file, also those that were attached after the survey.
func (a *applier) detachAll(ctx context.Context, m *survey.Map) error {
	var failures report.Failures
	for _, l := range m.Loops {
		if l.Deduced {
			failures.Add(a.detachLoop(ctx, m.Path, l))
		}
	}
	file, err := a.eng.Loops.Locate(m.Path)
	if err == nil {
		err = a.detachMatches(ctx, file, func(loop.Match) bool { return true })
	}
	failures.Add(err)
	return report.PathError("detach the loop device of", m.Path, failures.Err())
}

// detachLoop detaches one loop device, if it still has the file at path.
func (a *applier) detachLoop(ctx context.Context, path string, l survey.Loop) error {
	wanted := func(match loop.Match) bool { return match.Path() == l.Device }
	// Only the rest of what the survey saw tells apart the loops that have lost their files.
	file, err := a.eng.Loops.LostFile(), error(nil)
	if l.Deduced {
		wanted = func(match loop.Match) bool {
			if match.Path() != l.Device {
				return false
			}
			status, err := a.eng.Loops.Status(ctx, match.Device)
			return err == nil && status.Name == l.Name && status.Dev == l.Dev && status.Ino == l.Ino
		}
	} else {
		file, err = a.eng.Loops.Locate(path)
	}
	if err == nil {
		err = a.detachMatches(ctx, file, wanted)
	}
	return report.PathError("detach the loop device of", path, err)
}

func (a *applier) detachMatches(ctx context.Context, file loop.File, wanted func(loop.Match) bool) error {
	ctx, cancel := a.eng.WithDefaultTimeout(ctx, deadline.Unmount)
	defer cancel()
	var failures report.Failures
	matches, _, err := file.Find(ctx)
	failures.Add(err)
	for _, match := range matches {
		if wanted(match) {
			failures.Add(file.Detach(ctx, match))
		}
	}
	return failures.Err()
}
