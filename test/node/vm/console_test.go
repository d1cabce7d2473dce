package vm

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAPanicEndsAGuest(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	console := filepath.Join(t.TempDir(), "console.log")
	require.NoError(t, awaitPanic(ended, console))

	const warning = "[ 3.1] INFO: task umount:7 blocked for more than 120 seconds.\r\n"
	require.NoError(t, os.WriteFile(console, []byte(warning), 0o644))
	require.NoError(t, awaitPanic(ended, console))

	require.NoError(t, os.WriteFile(console, []byte(warning+"[ 4.7] Kernel panic - not syncing: Fatal exception\r\n"), 0o644))
	require.EqualError(t, awaitPanic(ended, console), "Kernel panic - not syncing: Fatal exception")
}
