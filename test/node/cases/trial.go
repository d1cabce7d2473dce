package cases

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// trial is a case as it runs. Its exported fields outlive a reboot.
type trial struct {
	// Name is also the name of the pod.
	Name string
	UID  types.UID
	// Driver serves its CSI volumes, if that is not the example driver.
	Driver cluster.Driver
	// Static says that the pod comes from a file.
	Static bool

	// What must go with the pod, besides all that has its UID in its path.
	Paths  []string
	Loops  []kernel.Loop
	Images []string
	// Target is the iSCSI target whose session must end, and Attached the volume that the node must stop reporting as in use.
	Target   string
	Attached corev1.UniqueVolumeName
	// Keep is the data that must stay.
	Keep []keepsake

	Seen, Problems []string
	Logged         string
	// Broken says that the rig failed, and so nothing was learned.
	Broken bool
	// Blocked says that the agent has explained what it cannot undo.
	Blocked bool

	// Successor replaces this pod after a reboot.
	Successor *trial

	node *cluster.Node
	// sharer is a pod on the same share, which runs on while this one is deleted.
	sharer *trial
	// cgroup is that of a container whose pod has left the API.
	cgroup string
	// resumed is when a rebooted node had its kubelet and its driver again.
	resumed time.Time
}

func (t *trial) saw(what string)     { t.Seen = append(t.Seen, what) }
func (t *trial) problem(what string) { t.Problems = append(t.Problems, what) }

func (t *trial) abortOn(err error) {
	if err != nil {
		t.Broken = true
		t.problem("could not be tested: " + err.Error())
	}
}

func (t *trial) apiPath() string {
	if t.Static {
		return cluster.Namespace + "/pods/" + t.Name + "-" + cluster.Name
	}
	return cluster.Namespace + "/pods/" + t.Name
}

// dir returns a path in the pod's directory.
func (t *trial) dir(elem ...string) string {
	return filepath.Join(cluster.Root, "pods", string(t.UID), filepath.Join(elem...))
}

// hostDir returns a path of the host's that no other case uses.
func (t *trial) hostDir(elem ...string) string {
	return filepath.Join("/srv/host", t.Name, filepath.Join(elem...))
}

func (t *trial) delete() error {
	if t.Static {
		return os.Remove(t.manifest())
	}
	return t.node.API.Delete(t.apiPath())
}

func (t *trial) forceDelete() error { return t.node.API.Delete(t.apiPath() + "?gracePeriodSeconds=0") }

// reads returns the container's report: a line for each time that it read all its volumes.
func (t *trial) reads() ([]string, error) {
	data, err := os.ReadFile(t.hostDir("report/reads"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines, err
}

// awaitRead returns the first line that the container reports after the given number.
func (t *trial) awaitRead(after int) (line string, err error) {
	err = cluster.Await("the container to read its volumes", func() error {
		lines, err := t.reads()
		if err == nil && len(lines) <= after {
			return errors.New("it has not")
		}
		if err == nil {
			line = lines[after]
		}
		return err
	})
	if err != nil {
		err = errors.Join(err, t.noteKubeletError())
	}
	return line, err
}

func (t *trial) lastReadIsRight() (bool, error) {
	lines, err := t.reads()
	return len(lines) > 0 && lines[len(lines)-1] == "ok", err
}

func (t *trial) awaitFailedRead() error {
	return cluster.Await("the container to fail to read its volume", func() error {
		right, err := t.lastReadIsRight()
		if right {
			return errors.New("it still reads it")
		}
		return err
	})
}

// checkNotRestarted takes the cgroup that a container had. One that restarts gets a new cgroup.
func (t *trial) checkNotRestarted(cgroup string) error {
	same, err := populated(cgroup)
	if !same && err == nil {
		t.problem("the container was restarted")
	}
	return err
}

// checkKept requires that the node still has these very mounts.
func (t *trial) checkKept(before []kernel.Mount) error {
	mounts, err := kernel.Mounts("")
	if lost := slices.DeleteFunc(before, func(m kernel.Mount) bool { return slices.Contains(mounts, m) }); len(lost) > 0 && err == nil {
		t.problem("**lost " + count(len(lost), "mount") + "**")
	}
	return err
}

// include adds the verdict on a second pod of the case.
func (t *trial) include(name string, other *trial) {
	for _, what := range other.Seen {
		t.saw(name + " " + what)
	}
	for _, what := range other.Problems {
		t.problem(name + ": " + what)
	}
}

// container waits for the API to show the pod's container as running.
func (t *trial) container() (status corev1.ContainerStatus, err error) {
	err = cluster.Await("the pod to run", func() error {
		pod, err := cluster.Get[corev1.Pod](t.node.API, t.apiPath())
		if err != nil {
			return err
		}
		if all := pod.Status.ContainerStatuses; len(all) == 0 || all[0].State.Running == nil {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		status = pod.Status.ContainerStatuses[0]
		return nil
	})
	return status, err
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.0f s", d.Seconds()) }
