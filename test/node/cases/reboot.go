package cases

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"os"
	"time"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/kernel"
)

const stateFile = "/var/lib/node-test.json"

// reboot does not return. The next boot goes on in resume.
func (s *runner) reboot(*round) error {
	state, err := json.Marshal(s)
	if err := errors.Join(err, os.WriteFile(stateFile, state, 0o644)); err != nil {
		return err
	}
	log.Print("cutting the power")
	guest.Reboot()
	return nil
}

func (s *runner) restore() (rebooted bool, err error) {
	state, err := os.ReadFile(stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, errors.Join(err, json.Unmarshal(state, s))
}

func (s *runner) resume() error {
	s.Neighbour.Trial.node = s.node
	before, err := s.Neighbour.Trial.reads()
	if err != nil {
		return err
	}
	for _, t := range s.Trials {
		// Loop devices are numbered afresh.
		t.node, t.Loops = s.node, nil
	}
	if err := s.resumeKubelet(reboot); err != nil {
		return err
	}
	// The driver is a pod too, and comes up late. That is when a container could start on a bare directory.
	if err := s.node.AwaitDriver(cluster.ExampleDriver); err != nil {
		return err
	}
	for _, t := range s.Trials {
		t.resumed = time.Now()
	}
	s.Neighbour.rebooted(len(before))
	return nil
}

func (t *trial) csiDir(name string) string {
	return t.dir("volumes/kubernetes.io~csi", t.Name+"-csi", name)
}

func loseMountPoint(t *trial) error {
	return errors.Join(t.forceDelete(), os.Remove(t.csiDir("mount")))
}

func loseMetadata(t *trial) error {
	return errors.Join(t.forceDelete(), os.Truncate(t.csiDir("vol_data.json"), 0))
}

// awaitAfterReboot counts from the driver's return: the container ended with the power.
func awaitAfterReboot(t *trial) error { return t.awaitGone(t.resumed, usualLimit) }

func survive(t *trial) error {
	if err := t.checkSeesData(1); err != nil {
		return err
	}
	return deleteWithin(usualLimit)(t)
}

// replace hands the volume, and the duty to release it, to a new pod.
func replace(t *trial) error {
	t.Successor = &trial{Name: t.Name + "-new", node: t.node, Paths: t.Paths, Images: t.Images, Keep: t.Keep}
	t.Paths, t.Images, t.Keep = nil, nil, nil
	return errors.Join(t.forceDelete(), t.Successor.newPod().csiOf(t.Name).create())
}

func takeOver(t *trial) error {
	if err := awaitAfterReboot(t); err != nil {
		return err
	}
	next := t.Successor
	if err := next.checkSeesData(0); err != nil {
		return err
	}
	err := deleteWithin(usualLimit)(next)
	t.include("new pod", next)
	return err
}

// checkSeesData judges the first read after the reboot, and asks the kernel too.
func (t *trial) checkSeesData(readsBefore int) error {
	line, err := t.awaitRead(readsBefore)
	if err != nil {
		return err
	}
	mounts, err := kernel.Mounts(t.dir("volumes/kubernetes.io~csi"))
	switch {
	case line != "ok":
		t.problem(line)
	case len(mounts) == 0:
		t.problem("runs on the bare directory")
	default:
		t.saw("saw its data")
	}
	return err
}
