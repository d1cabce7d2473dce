package mounter

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// serverLimit is the wait for what only a server can answer, such as whether a file inside its mount exists.
const serverLimit = 20 * time.Second

// askWithin waits for a question about path. Its timeout is no *os.PathError, so that it
// satisfies neither os.IsNotExist nor IsCorruptedMnt: a slow server is not a broken one.
func askWithin[T bool | lookup](ctx context.Context, eng *engine.Engine, limit time.Duration, op deadline.Op, path string, ask func() (T, error)) (T, error) {
	ctx, cancel := eng.WithTimeout(ctx, limit)
	defer cancel()
	answer, err := deadline.Ask(ctx, eng.Guard, op, path, ask)
	if deadline.Passed(err) {
		err = fmt.Errorf("%s gave no answer within %v; its file system may be hung: %w", report.Quote(path), limit, err)
	}
	return answer, err
}

// lookup is where a path leads.
type lookup struct {
	resolved   string
	mountPoint bool
	// refusal is the error of a file system that will not give even its cached attributes.
	refusal error
}

const opLook deadline.Op = "mounter.look"

// look does not wait for a FUSE server that is mounted at path, only for one that the path leads through.
func look(path string) (lookup, error) {
	resolved, err := dirfd.Follow(path)
	if err != nil || resolved == "/" {
		return lookup{resolved: resolved, mountPoint: err == nil}, err
	}
	own, err := dirfd.MountID(unix.AT_FDCWD, resolved)
	if err != nil {
		return lookup{}, err
	}
	parent, err := dirfd.MountID(unix.AT_FDCWD, filepath.Dir(resolved))
	found := lookup{resolved: resolved, mountPoint: err == nil && own != parent}
	// This is upstream's question, whose errors are a driver's cue to mount again.
	if err := unix.Statx(unix.AT_FDCWD, resolved, dirfd.CachedOnly, 0, new(unix.Statx_t)); err != nil && !features.Unavailable(err) {
		found.refusal = err
	}
	return found, err
}

// lookUp is look, for as long as a probe would wait.
func lookUp(ctx context.Context, eng *engine.Engine, path string) (lookup, error) {
	return askWithin(ctx, eng, deadline.Probe, opLook, path, func() (lookup, error) { return look(path) })
}

// lookUpPatiently is lookUp for a caller who needs an answer. Where a server is slow, the table gives it if it can.
func lookUpPatiently(eng *engine.Engine, path string) (lookup, error) {
	found, err := lookUp(context.Background(), eng, path)
	if !deadline.Passed(err) {
		return found, err
	}
	if resolved, unresolved := resolveDirectory(eng, path); unresolved == nil && isListed(eng, resolved) {
		return lookup{resolved: resolved, mountPoint: true}, nil
	}
	if eng.BlockedFor(opLook, path) > serverLimit {
		return found, err
	}
	return askWithin(context.Background(), eng, serverLimit, opLook, path, func() (lookup, error) { return look(path) })
}

func isListed(eng *engine.Engine, point string) bool {
	table, err := eng.Mounts.Read()
	return err == nil && slices.ContainsFunc(table.Under(point), func(m *mounttable.Mount) bool { return m.Point == point })
}

// Resolve returns path as the table would list it. Inside a dead or hung mount, symlinks are taken to be none.
func Resolve(eng *engine.Engine, path string) (string, error) {
	found, err := lookUp(context.Background(), eng, path)
	if (mount.IsCorruptedMnt(err) || deadline.Passed(err)) && filepath.Dir(path) != path {
		return resolveDirectory(eng, path)
	}
	return found.resolved, err
}

func resolveDirectory(eng *engine.Engine, path string) (string, error) {
	path = filepath.Clean(path)
	dir, err := Resolve(eng, filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}
