package agentpod

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnAgentThatRunsItselfAgainPublishesOnlyOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "settings.json")
	t.Setenv(Variable, file)
	inContainer := Settings{Root: "/data/kubelet", ProbeTimeout: time.Minute, Credentials: "/var/run/secrets"}

	require.NoError(t, Publish(inContainer))
	require.NoError(t, Publish(Settings{Credentials: "/proc/self/fd/3"}))

	require.NoError(t, os.Setenv(Variable, file))
	read, err := Read()
	require.NoError(t, err)
	require.Equal(t, inContainer, read)
}

func TestAFailureToPublishUnsetsTheVariableToo(t *testing.T) {
	t.Setenv(Variable, filepath.Join(t.TempDir(), "missing", "settings.json"))

	require.ErrorIs(t, Publish(Settings{}), os.ErrNotExist)

	require.False(t, InPod())
}
