package unsticktest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var (
	both        = []string{"unpublish vol", "unstage vol"}
	onlyUnstage = []string{"unstage vol"}
)

type damage func(*node)

func removing(pattern string) damage {
	return func(n *node) { require.NoError(n, os.RemoveAll(n.only(pattern))) }
}

func cutting(size int64, patterns ...string) damage {
	return func(n *node) {
		for _, pattern := range patterns {
			require.NoError(n, os.Truncate(n.only(pattern), size))
		}
	}
}

// What a power cut can leave, and what the driver can still be told if the pod was deleted meanwhile.
var damages = map[string]struct {
	damage
	calls []string
}{
	"intact":                     {func(*node) {}, both},
	"mount point missing":        {removing("pods/*/volumes/*/*/mount"), both},
	"staged mount point missing": {removing("plugins/kubernetes.io/csi/*/*/globalmount"), both},
	"staged metadata empty":      {cutting(0, stagedMetadata), both},
	"staged metadata missing":    {removing(stagedMetadata), both},
	"pod metadata empty":         {cutting(0, podMetadata), onlyUnstage},
	"pod metadata cut short":     {cutting(20, podMetadata), onlyUnstage},
	"pod metadata missing":       {removing(podMetadata), onlyUnstage},
	"pod directory missing":      {removing("pods/*"), onlyUnstage},
	"all metadata empty":         {cutting(0, podMetadata, stagedMetadata), nil},
}

func TestUnstickRebootWithThePodDeleted(t *testing.T) {
	for name, test := range damages {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.mount(newClaim("old", n.csiVolume()))
			n.powerOff()
			test.damage(n)

			n.boot()

			n.requireClean()
			require.Equal(t, test.calls, n.driver.releases())
		})
	}
}

func TestUnstickRebootGivesNoPodTheBareDirectory(t *testing.T) {
	for name, test := range damages {
		for _, uid := range []types.UID{"old", "replacement"} {
			t.Run(name+"/"+string(uid), func(t *testing.T) {
				n := newNode(t)
				spec := n.csiVolume()
				n.mount(newClaim("old", spec))
				n.powerOff()
				test.damage(n)

				pod := newClaim(uid, spec)
				n.start(pod)
				require.Never(t, func() bool { return len(n.mounted(pod)) > 0 }, 200*time.Millisecond, tick)
				n.registerDriver()

				path := n.mount(pod)
				n.requireData(path)
				require.Eventually(t, func() bool { return len(n.glob("pods/*/volumes/*/*")) == 1 }, patience, tick, "the deleted pod's volume stays")
				n.requireData(path)
				require.NotContains(t, n.driver.releases(), "unstage vol")

				n.drop(pod)
				n.requireClean()
			})
		}
	}
}

func TestUnstickFindsTheDriverFromTheAPI(t *testing.T) {
	n := newNode(t)
	spec := n.csiVolume()
	_, err := n.client.CoreV1().PersistentVolumes().Create(t.Context(), spec.PersistentVolume, metav1.CreateOptions{})
	require.NoError(t, err)
	n.mount(newClaim("old", spec))
	n.powerOff()
	cutting(0, podMetadata)(n)

	n.boot()

	n.requireClean()
	require.Equal(t, both, n.driver.releases())
}

func TestUnstickFindsTheDriverFromTheStagedMount(t *testing.T) {
	n := newNode(t)
	n.mount(newClaim("old", n.csiVolume()))
	n.stop()
	cutting(0, podMetadata)(n)

	n.boot()

	n.requireClean()
	require.Equal(t, both, n.driver.releases())
}

func TestUnstickGoesOnAtOnceWhenALateDriverHasAnswered(t *testing.T) {
	n := newNode(t)
	n.mount(newClaim("old", n.csiVolume()))
	n.stop()
	cutting(0, podMetadata)(n)
	n.start()
	time.Sleep(4 * time.Second) // two attempts fail, and the one after the next is 8 s later
	n.registerDriver()

	require.Eventually(t, func() bool { return len(n.driver.releases()) > 0 }, patience, tick)
	require.Eventually(t, func() bool { return len(n.driver.releases()) == len(both) }, 4*time.Second, tick)
}

func TestUnstickRestartKeepsARunningPodsMounts(t *testing.T) {
	n := newNode(t)
	pod := newClaim("running", n.csiVolume())
	path := n.mount(pod)
	n.stop()
	cutting(0, podMetadata, stagedMetadata)(n)
	n.driver.refusesPublish.Store(true)

	n.boot(pod)

	require.Eventually(t, func() bool { return len(n.driver.releases()) > 0 }, patience, tick)
	require.Never(t, func() bool { return len(mountsUnder(n.root)) != 2 }, 3*time.Second, tick)
	require.Equal(t, []string{"refused publish"}, n.driver.releases())
	n.requireData(path)
}

func TestUnstickRestartBetweenUnpublishAndUnstage(t *testing.T) {
	n := newNode(t)
	path := n.mount(newClaim("old", n.csiVolume()))
	n.stop()
	unmountUnder(t, path)
	require.NoError(t, os.RemoveAll(filepath.Dir(path)))

	n.start()
	require.Never(t, func() bool { return len(mountsUnder(n.root)) == 0 }, time.Second, tick, "unmounted behind the driver's back")
	n.registerDriver()

	n.requireClean()
	require.Equal(t, onlyUnstage, n.driver.releases())
}

func TestUnstickBlockVolumeAfterReboots(t *testing.T) {
	for name, reboots := range map[string]int{"one": 1, "a second before the driver is back": 2} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.mount(newClaim("old", n.csiBlockVolume()))
			n.powerOff()
			if reboots == 2 {
				n.start()
				require.Eventually(t, func() bool { return len(n.glob("pods/*/volumeDevices/*/*")) == 0 }, patience, tick)
				time.Sleep(200 * time.Millisecond) // for that operation to end
				n.powerOff()
			}

			n.boot()

			n.requireClean()
			require.Equal(t, both, n.driver.releases())
		})
	}
}

func TestUnstickLocalDiskAfterAReboot(t *testing.T) {
	for name, survives := range map[string]bool{"pod deleted": false, "pod survives": true} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			pod := newClaim("old", n.localVolumeOnDisk())
			require.NoError(t, os.WriteFile(filepath.Join(n.mount(pod), "data"), []byte("precious"), 0o600))
			n.powerOff()

			if survives {
				n.start(pod)
				n.requireData(n.mount(pod))
				n.drop(pod)
			} else {
				n.start()
			}

			n.requireClean()
		})
	}
}
