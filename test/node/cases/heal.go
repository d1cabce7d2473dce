package cases

import (
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
)

// The cases in which a running pod's FUSE daemon is killed, and the pod has to read its data again without a restart.

func (t *trial) bucket() string { return t.Name + "-bucket" }

// bucketFiles is the directory that makes the example driver serve the volume with bindfs.
func (t *trial) bucketFiles() string {
	return filepath.Join(cluster.DriverImages, ".files", t.bucket())
}

func (t *trial) bucketStaging() string { return t.stagedDir(t.bucket()) + "/globalmount" }

// fuseVolume reads a FUSE volume and a subPath of it every two seconds.
func fuseVolume(t *trial) error {
	p := t.newPod()
	p.hostFile(filepath.Join(t.bucketFiles(), "data"))
	p.hostFile(filepath.Join(t.bucketFiles(), "sub/data"))
	p.mount("bucket", p.claim("bucket", corev1.PersistentVolumeFilesystem, p.csiSource(p.csiImage("bucket"))))
	p.read, p.pause = append(p.read, "/bucket/data", p.subPath("bucket", "sub")+"/data"), 2
	t.Paths = append(t.Paths, t.stagedDir(t.bucket()))
	return p.start()
}

// restartDriver ends the driver together with its daemon, as the end of its container would.
func restartDriver(t *trial) error {
	if err := t.node.KillDriver(t.Driver); err != nil {
		return err
	}
	if healed, err := t.expectHealing(func() error { return t.node.StartDriver(t.Driver) }); !healed {
		return err
	}
	return deleteWithin(usualLimit)(t)
}

// restartDaemon does what most drivers do: it mounts the staging path again, and leaves the pod alone.
func restartDaemon(t *trial) error {
	healed, err := t.expectHealing(func() error {
		if err := unix.Unmount(t.bucketStaging(), unix.MNT_DETACH); err != nil {
			return err
		}
		return guest.Run("bindfs", t.bucketFiles(), t.bucketStaging())
	})
	if !healed {
		return err
	}
	told, err := t.expect("told", time.Now(), func() (bool, error) {
		events, err := t.node.AgentEvents()
		return slices.ContainsFunc(events, func(e corev1.Event) bool { return e.InvolvedObject.UID == t.UID && e.Reason == "Healed" }), err
	})
	if !told {
		return err
	}
	return deleteWithin(usualLimit)(t)
}

// expectHealing kills the volume's daemon, and calls bringBack once the container has failed to read.
func (t *trial) expectHealing(bringBack func() error) (healed bool, err error) {
	cgroup, err := t.containerCgroup()
	if err != nil {
		return false, err
	}
	// The daemon has gone to the background, so only its arguments tell it from another volume's.
	if err := guest.Run("pkill", "--signal=KILL", "--full", "^bindfs "+regexp.QuoteMeta(t.bucketFiles())+" "); err != nil {
		return false, err
	}
	if err := t.awaitFailedRead(); err != nil {
		return false, err
	}
	began := time.Now()
	if err := bringBack(); err != nil {
		return false, err
	}
	if healed, err = t.expect("healed", began, t.lastReadIsRight); !healed {
		return false, err
	}
	return true, t.checkNotRestarted(cgroup)
}
