package cases

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/test/node/cluster"
)

func deleteWithin(limit time.Duration) func(*trial) error {
	return func(t *trial) error {
		ended, err := t.deleteAndAwaitExit()
		if err != nil {
			return err
		}
		return t.awaitGone(ended, limit)
	}
}

// abandon removes the pod from the API while no kubelet is there to see it.
func abandon(t *trial) (err error) {
	t.cgroup, err = t.containerCgroup()
	return errors.Join(err, t.forceDelete())
}

func awaitAbandoned(t *trial) error {
	ended, err := awaitExit(t.cgroup)
	if err != nil {
		return err
	}
	return t.awaitGone(ended, usualLimit)
}

func (t *trial) deleteAndAwaitExit() (time.Time, error) {
	cgroup, err := t.containerCgroup()
	if err != nil {
		return time.Time{}, err
	}
	if err := t.delete(); err != nil {
		return time.Time{}, err
	}
	return awaitExit(cgroup)
}

// awaitExit returns the last time at which the container was seen to run.
func awaitExit(cgroup string) (time.Time, error) {
	alive := time.Now()
	err := cluster.Await("the container to end", func() error {
		running, err := populated(cgroup)
		if running {
			alive = time.Now()
			return errors.New("it is still running")
		}
		return err
	})
	return alive, err
}

// containerCgroup waits until the API names a container that the kernel has
// too. After a reboot the API shows the old one for a while.
func (t *trial) containerCgroup() (dir string, err error) {
	err = cluster.Await("the container's cgroup", func() error {
		status, err := t.container()
		if err != nil {
			return err
		}
		dir = fmt.Sprintf("/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod%s.slice/cri-containerd-%s.scope",
			strings.ReplaceAll(string(t.UID), "-", "_"), strings.TrimPrefix(status.ContainerID, "containerd://"))
		_, err = os.Stat(dir)
		return err
	})
	return dir, err
}

func populated(cgroup string) (bool, error) {
	events, err := os.ReadFile(cgroup + "/cgroup.events")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return false, nil // only an empty cgroup can be removed
	}
	return strings.Contains(string(events), "populated 1"), err
}

func (t *trial) inAPI() (bool, error) {
	_, err := t.node.API.Raw(t.apiPath())
	if errors.Is(err, cluster.ErrNotFound) {
		return false, nil
	}
	return true, err
}

// awaitGone judges the pod: by the limit it must have left both the API and the node.
func (t *trial) awaitGone(since time.Time, limit time.Duration) error {
	for ; ; time.Sleep(time.Second) {
		left, err := t.leftovers()
		if err != nil {
			return err
		}
		elapsed := time.Since(since)
		// Asking the API server costs CPU that the kubelet needs.
		if len(left) > 0 && elapsed <= limit {
			continue
		}
		listed, err := t.inAPI()
		if err != nil {
			return err
		}
		if listed && elapsed <= limit {
			continue
		}
		switch {
		case listed:
			t.problem("stuck after " + seconds(limit))
		case len(left) > 0:
			t.problem(strings.Join(left, ", ") + " left")
		case elapsed > limit:
			t.problem("gone only after " + seconds(elapsed))
		default:
			t.saw("gone in " + seconds(elapsed))
			return t.checkData()
		}
		return errors.Join(t.checkData(), t.noteKubeletError())
	}
}

// noteKubeletError keeps the end of the last error about the pod's volumes, which is where its cause is.
func (t *trial) noteKubeletError() error {
	const keep = 160
	log, err := cluster.KubeletLog()
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, "E") || !strings.Contains(line, string(t.UID)) || !strings.Contains(strings.ToLower(line), "volume") {
			continue
		}
		line = strings.NewReplacer(t.dir(), "POD", string(t.UID), "UID", "`", "'").Replace(strings.TrimSpace(line))
		if len(line) > keep {
			line = "..." + line[len(line)-keep:]
		}
		t.Logged = line
	}
	return err
}
