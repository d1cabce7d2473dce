package cases

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// The cases in which the agent must not wake the kubelet.

// Without cached attributes, each call of the kubelet's and each read of a pod's waits for the server.
var uncachedNFS3 = []string{"vers=3", "nolock", "actimeo=0"}

// sharedExport starts a second pod on another directory of the same export, which goes on reading.
func sharedExport(t *trial) error {
	t.sharer = &trial{Name: t.Name + "-sharer", node: t.node}
	reader := t.sharer.newPod().nfs(cluster.SharedNFSServer, uncachedNFS3...)
	reader.pause = 3
	if err := errors.Join(t.newPod().nfs(cluster.SharedNFSServer, uncachedNFS3...).start(), reader.start()); err != nil {
		return err
	}
	ours, err := kernel.Mounts(t.nfsVolume())
	theirs, theirErr := kernel.Mounts(t.sharer.nfsVolume())
	if len(ours) != 1 || len(theirs) != 1 || ours[0].Device != theirs[0].Device {
		return errors.Join(fmt.Errorf("the two volumes do not share a superblock: %v, %v", ours, theirs), err, theirErr)
	}
	return cluster.CutOff(cluster.SharedNFSServer)
}

// spareSharer judges by the other pod's reads: a force would fail the one that waits.
func spareSharer(t *trial) error {
	if err := t.deleteAndExpectNoWake(cluster.SharedNFSServer, string(t.sharer.UID)); err != nil {
		return err
	}
	reads, err := t.sharer.reads()
	if err != nil {
		return err
	}
	if _, err := t.sharer.awaitRead(len(reads)); err != nil {
		return err
	}
	if reads, err = t.sharer.reads(); slices.ContainsFunc(reads, func(line string) bool { return line != "ok" }) {
		t.problem("**a read of the running pod failed**")
	}
	return errors.Join(err, t.sharer.delete())
}

// unsavedWrite writes through a mapping, which nothing flushes and which leaves no holder. A container that had
// written with write(2) could not end, and the agent would hold back for that reason too.
func unsavedWrite(t *trial) error {
	const before = "--------"
	stored := t.exported("unsaved")
	if err := errors.Join(cluster.WriteFile(stored, before), t.newPod().nfs(cluster.UnsavedNFSServer, uncachedNFS3...).start()); err != nil {
		return err
	}
	file, err := os.OpenFile(t.nfsVolume()+"/unsaved", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	page, err := unix.Mmap(int(file.Fd()), 0, len(before), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	// Reading the page brings it in, so that writing to it needs no server.
	if string(page) != before {
		return fmt.Errorf("the mapping shows %q", page)
	}
	if err := cluster.CutOff(cluster.UnsavedNFSServer); err != nil {
		return err
	}
	copy(page, precious)
	if err := unix.Munmap(page); err != nil {
		return err
	}
	if content, err := os.ReadFile(stored); string(content) != before {
		return errors.Join(errors.New("the write reached the server before that was cut off"), err)
	}
	return nil
}

func spareWrite(t *trial) error {
	if err := t.deleteAndExpectNoWake(cluster.UnsavedNFSServer, "pending write"); err != nil {
		return err
	}
	_, err := t.expect("saved", time.Now(), func() (bool, error) {
		content, err := os.ReadFile(t.exported("unsaved"))
		return string(content) == precious, err
	})
	return err
}

func (t *trial) nfsVolume() string { return t.dir("volumes/kubernetes.io~nfs", t.Name+"-nfs") }

// deleteAndExpectNoWake wants an Event that gives the reason, and no force. Then the server comes back, and the pod must go.
func (t *trial) deleteAndExpectNoWake(server, reason string) error {
	ended, err := t.deleteAndAwaitExit()
	if err != nil {
		return err
	}
	if _, err := t.expectWithin(nfsAwayLimit, "held back", ended, func() (bool, error) { return t.hasEvent("WakeHeldBack", reason) }); err != nil {
		return err
	}
	// That is time for more looks, and for the kernel to turn a dirty page into a request.
	time.Sleep(30 * time.Second)
	woken, err := t.hasEvent("Woken", "")
	if woken {
		t.problem("**its mount was forced**")
	}
	if err := errors.Join(err, cluster.BringBack(server)); err != nil {
		return err
	}
	return t.awaitGone(time.Now(), nfsAwayLimit)
}

func (t *trial) hasEvent(reason, part string) (bool, error) {
	events, err := t.node.AgentEvents()
	for _, e := range events {
		if e.InvolvedObject.UID == t.UID && e.Reason == reason && strings.Contains(e.Message, part) {
			return true, nil
		}
	}
	return false, err
}
