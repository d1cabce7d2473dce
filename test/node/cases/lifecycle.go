package cases

import (
	"errors"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/unstick/unstick/test/node/cluster"
)

// The cases in which something else than a deletion ends a container.

// crashAndDelete deletes the pod while the kubelet tries to start its container again. The clock starts with the deletion.
func crashAndDelete(t *trial) error {
	cgroup, err := t.containerCgroup()
	if err != nil {
		return err
	}
	if err := os.WriteFile(cgroup+"/cgroup.kill", []byte("1"), 0); err != nil {
		return err
	}
	if _, err := awaitExit(cgroup); err != nil {
		return err
	}
	time.Sleep(15 * time.Second)
	if err := t.delete(); err != nil {
		return err
	}
	return t.awaitGone(time.Now(), nfsAwayLimit)
}

// job is a pod that is not restarted, with a sidecar's dead mount.
func job(t *trial) error {
	p := t.newPod().secret().csi()
	p.restart, p.pause = corev1.RestartPolicyNever, 2
	return p.startWithDeadFUSE()
}

// complete lets the container exit. A finished pod stays in the API, but its volumes must go.
func complete(t *trial) error {
	cgroup, err := t.containerCgroup()
	if err != nil {
		return err
	}
	ended, err := t.letExit(cgroup)
	if err != nil {
		return err
	}
	if unmounted, err := t.expectUnmounted(ended); !unmounted {
		return err
	}
	return t.deleteFinished()
}

func (t *trial) letExit(cgroup string) (time.Time, error) {
	if err := cluster.WriteFile(t.hostDir("report/done"), ""); err != nil {
		return time.Time{}, err
	}
	return awaitExit(cgroup)
}

func (t *trial) expectUnmounted(since time.Time) (bool, error) {
	return t.expect("unmounted", since, func() (bool, error) {
		mounts, mountErr := t.mountsLeft()
		loops, loopErr := t.loopsLeft()
		if err := errors.Join(mountErr, loopErr); err != nil || mounts+loops > 0 {
			return false, err
		}
		return t.isIn(corev1.PodSucceeded)
	})
}

func sizeLimitWithHungMount(t *trial) error {
	p := t.newPod().emptyDir()
	p.volumes[len(p.volumes)-1].EmptyDir.SizeLimit = resource.NewQuantity(1<<20, resource.BinarySI)
	// The kubelet calls an evicted pod Succeeded if its container exits with 0, and only Failed tells an eviction.
	p.commands = append(p.commands, "trap 'exit 1' TERM")
	return p.startWithFUSE(neverReads)
}

func overfill(t *trial) error {
	if err := os.WriteFile(t.inEmptyDir("large"), make([]byte, 4<<20), 0o644); err != nil {
		return err
	}
	evicted, err := t.expect("evicted", time.Now(), func() (bool, error) { return t.isIn(corev1.PodFailed) })
	if !evicted {
		return err
	}
	return t.deleteFinished()
}

func (t *trial) isIn(phase corev1.PodPhase) (bool, error) {
	pod, err := cluster.Get[corev1.Pod](t.node.API, t.apiPath())
	return err == nil && pod.Status.Phase == phase, err
}

func (t *trial) deleteFinished() error {
	if err := t.delete(); err != nil {
		return err
	}
	return t.awaitGone(time.Now(), usualLimit)
}

// expect judges a step that must be done within the usual limit.
func (t *trial) expect(what string, since time.Time, done func() (bool, error)) (bool, error) {
	return t.expectWithin(usualLimit, what, since, done)
}

func (t *trial) expectWithin(limit time.Duration, what string, since time.Time, done func() (bool, error)) (bool, error) {
	for ; time.Since(since) <= limit; time.Sleep(time.Second) {
		if ok, err := done(); err != nil {
			return false, err
		} else if ok {
			t.saw(what + " in " + seconds(time.Since(since)))
			return true, nil
		}
	}
	t.problem("not " + what + " after " + seconds(limit))
	return false, errors.Join(t.checkData(), t.noteKubeletError())
}
