//go:build !linux

package podprocs

import "errors"

// PIDsOf needs Linux.
func PIDsOf(string) ([]int, error) { return nil, errors.ErrUnsupported }
