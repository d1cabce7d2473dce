//go:build !linux

package subpath

import (
	"errors"
	"os"
)

func (*subpather) CleanSubPaths(string, string) error { return errors.ErrUnsupported }

func (*subpather) CleanContainerSubPaths(string, string) error { return errors.ErrUnsupported }

func (*subpather) PrepareSafeSubpath(Subpath) (string, func(), error) {
	return "", nil, errors.ErrUnsupported
}

func (*subpather) SafeMakeDir(string, string, os.FileMode) error { return errors.ErrUnsupported }
