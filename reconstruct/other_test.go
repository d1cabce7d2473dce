//go:build !linux

package reconstruct_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/reconstruct"
)

func TestScanIsUnsupported(t *testing.T) {
	_, err := reconstruct.Scan(t.Context(), t.TempDir())
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
