package daemons

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// uncached passes each question on to the server, as any sshfs does once its cache has expired.
var uncached = sshfsWith("reconnect,dir_cache=no,attr_timeout=0")

// disconnect ends sshfs's connection, and has each new one fail until reconnect is called.
func (v *volume) disconnect() (reconnect func()) {
	offline := v.Write("", v.Base, "offline")
	text, err := os.ReadFile(filepath.Join(v.Base, "sftp.pid"))
	v.Must(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	v.Must(err)
	v.Must(syscall.Kill(pid, syscall.SIGKILL))
	require.Eventually(v.t, func() bool { _, err := os.Stat(v.target); return err != nil }, patience, tick)
	return func() { v.Must(os.Remove(offline)) }
}

func TestAMountInUseStaysWhileItsDaemonReconnects(t *testing.T) {
	t.Parallel()
	for _, with := range []library{upstream, unstick} {
		t.Run(string(with), func(t *testing.T) {
			v := newVolume(t, uncached)
			d := v.startDriver(with)
			user := v.Hold(scratchnode.Here, scratchnode.WorkingDirectory, v.target)
			before := v.Mounts(v.Root)
			reconnect := v.disconnect()

			if with == unstick {
				_, _ = d.call("Publish", Request{Source: v.staged, Path: v.target}) // it may pass on the daemon's error
				require.Equal(t, before, v.Mounts(v.Root), "a repeated publish")
			}
			_, err := d.call("Release", Request{Path: v.target})

			require.Error(t, err)
			require.Equal(t, before, v.Mounts(v.Root))
			reconnect()
			throughUser := filepath.Join("/proc", strconv.Itoa(user.PID), "cwd", fileName)
			require.NoError(t, exec.Command("touch", throughUser).Run())
			require.FileExists(t, v.storedFile())
		})
	}
}

func TestAnOpenQuestionLeavesAMountToAbort(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*volume, driver){
		"the server answers": func(v *volume, _ driver) { v.server.signal(syscall.SIGCONT) },
		"the driver aborts": func(v *volume, d driver) {
			_, err := d.call("Abort", Request{Path: v.staged})
			require.NoError(v.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t, uncached)
			d := v.startDriver(unstick)
			v.server.signal(syscall.SIGSTOP)
			_, err := d.call("Stats", Request{Path: v.target, Limit: time.Second})
			require.NoError(t, err)
			_, err = d.call("Release", Request{Path: v.target})
			require.NoError(t, err)

			pending, err := d.call("Cleanup", Request{Path: v.staged, Limit: time.Second})

			require.NoError(t, err)
			require.True(t, pending)
			v.RequireMounted(1, v.staged)

			end(v, d)
			(&teardown{volume: v, driver: d}).release(v.staged)
			v.RequireGone(v.staged)
			// sshfs waits for its own requests before it exits.
			v.server.signal(syscall.SIGCONT)
			require.True(t, v.daemon.endsWithin(patience), "something keeps the daemon alive")
		})
	}
}
