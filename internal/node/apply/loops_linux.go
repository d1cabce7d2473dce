package apply

import (
	"context"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/report"
)

// detachAll detaches all the loop devices of a map file, also those that were attached after the survey.
func detachAll(ctx context.Context, m *survey.Map) error {
	var failures report.Failures
	for _, l := range m.Loops {
		if l.Deduced {
			failures.Add(detachLoop(ctx, m.Path, l))
		}
	}
	file, err := loop.Locate(m.Path)
	if err == nil {
		err = detachMatches(ctx, file, func(loop.Match) bool { return true })
	}
	failures.Add(err)
	return report.PathError("detach the loop device of", m.Path, failures.Err())
}

// detachLoop detaches one loop device, if it still has the file at path.
func detachLoop(ctx context.Context, path string, l survey.Loop) error {
	wanted := func(match loop.Match) bool { return match.Path() == l.Device }
	// As the file of all loops that have lost theirs, LostPath needs the rest of what the survey saw to tell them apart.
	file, err := loop.File{Path: survey.LostPath}, error(nil)
	if l.Deduced {
		wanted = func(match loop.Match) bool {
			if match.Path() != l.Device {
				return false
			}
			status, err := match.Status(ctx)
			return err == nil && status.Name == l.Name && status.Dev == l.Dev && status.Ino == l.Ino
		}
	} else {
		file, err = loop.Locate(path)
	}
	if err == nil {
		err = detachMatches(ctx, file, wanted)
	}
	return report.PathError("detach the loop device of", path, err)
}

func detachMatches(ctx context.Context, file loop.File, wanted func(loop.Match) bool) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount)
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
