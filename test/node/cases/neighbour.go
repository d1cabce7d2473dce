package cases

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/unstick/unstick/test/node/kernel"
)

// neighbour is a pod that nobody deletes. It reads its volumes for as long as the machine runs.
type neighbour struct {
	Trial *trial

	// A container keeps its own copy of a mount that the host has lost, so the host's side is watched too.
	mounts    []kernel.Mount
	loops     map[kernel.Loop]string
	container string
	// settled is closed once those three are known for this boot.
	settled chan struct{}
}

func (n *neighbour) start() error {
	p := n.Trial.newPod().commonVolumes().csi().csiBlock()
	p.pause = 3
	if err := p.start(); err != nil {
		return fmt.Errorf("start the neighbour: %w", err)
	}
	n.settled = make(chan struct{})
	close(n.settled)
	return n.remember()
}

// rebooted does not wait for the neighbour to restart, since the other pods' time is running.
func (n *neighbour) rebooted(readsBefore int) {
	n.settled = make(chan struct{})
	go func() {
		defer close(n.settled)
		_, err := n.Trial.awaitRead(readsBefore)
		if err == nil {
			err = n.remember()
		}
		n.Trial.abortOn(err)
	}()
}

func (n *neighbour) remember() error {
	var errs [3]error
	n.mounts, errs[0] = kernel.Mounts(string(n.Trial.UID))
	n.loops, errs[1] = kernel.Loops(string(n.Trial.UID))
	staged, err := kernel.Mounts(n.Trial.stagedDir(neighbourCase + "-csi"))
	n.mounts = append(n.mounts, staged...)
	n.container, errs[2] = n.Trial.containerCgroup()
	return errors.Join(err, errors.Join(errs[:]...))
}

func (n *neighbour) judge() *trial {
	<-n.settled
	if !n.Trial.Broken {
		n.Trial.abortOn(errors.Join(n.checkReads(), n.checkHost(), n.Trial.checkData()))
	}
	return n.Trial
}

func (n *neighbour) checkReads() error {
	t := n.Trial
	lines, err := t.reads()
	if err != nil {
		return err
	}
	// One more read, which began after the last teardown, shows that it is not blocked.
	if _, err := t.awaitRead(len(lines) + 1); err != nil {
		return err
	}
	if lines, err = t.reads(); err != nil {
		return err
	}
	if i := slices.IndexFunc(lines, func(line string) bool { return line != "ok" }); i >= 0 {
		t.problem(fmt.Sprintf("in read %d of %d, %s", i+1, len(lines), lines[i]))
	} else {
		t.saw(count(len(lines), "good read"))
	}
	return t.checkNotRestarted(n.container)
}

func (n *neighbour) checkHost() error {
	if err := n.Trial.checkKept(n.mounts); err != nil {
		return err
	}
	loops, err := kernel.Loops("")
	if err != nil {
		return err
	}
	maps.DeleteFunc(n.loops, func(loop kernel.Loop, _ string) bool { return loops[loop] != "" })
	if len(n.loops) > 0 {
		n.Trial.problem("lost " + count(len(n.loops), "loop"))
	}
	return nil
}
