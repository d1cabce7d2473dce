//go:build !linux

package ensuremount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	mount "k8s.io/mount-utils"
)

func checkTarget(target string) error {
	// On Windows the kubelet passes paths that have no drive letter.
	if !filepath.IsAbs(target) && !strings.HasPrefix(filepath.ToSlash(target), "/") {
		return errors.New("the path is not absolute")
	}
	return nil
}

func (call) resolve(_ context.Context, target string) (string, error) {
	return filepath.Clean(target), nil
}

func (c call) mount(ctx context.Context) (undo, error) {
	if runtime.GOOS != "windows" {
		if _, upstream := c.mounter.(*mount.Mounter); upstream {
			return nil, errors.ErrUnsupported
		}
	}
	var err error
	if c.Mount == nil {
		err = c.mounter.MountSensitive(c.Source, c.Target, c.FSType, c.Options, c.SensitiveOptions)
	} else if err = c.Mount(ctx); err == nil {
		err = c.await(ctx, func() bool {
			bare, err := c.mounter.IsLikelyNotMountPoint(c.Target)
			return err == nil && !bare
		})
	}
	if err != nil {
		return nil, err
	}
	return func() error { return c.mounter.Unmount(c.Target) }, nil
}

// ensure does not make the target, because on Windows a mount is a link that takes its place.
func (c call) ensure(ctx context.Context) (undo, error) {
	if _, err := os.Lstat(c.Target); os.IsNotExist(err) {
		return c.mountAndFinish(ctx)
	}
	bare, err := c.mounter.IsLikelyNotMountPoint(c.Target)
	if err == nil && bare {
		return c.mountAndFinish(ctx)
	}
	source, sourceErr := os.Stat(c.Source)
	target, targetErr := os.Stat(c.Target)
	switch {
	case errors.Join(err, sourceErr, targetErr) != nil:
		return nil, fmt.Errorf("%w: only Linux can check or replace this mount: %w", errors.ErrUnsupported, errors.Join(err, sourceErr, targetErr))
	case !os.SameFile(source, target):
		return nil, ErrMismatch
	}
	return nil, nil
}
