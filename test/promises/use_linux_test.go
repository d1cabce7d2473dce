package promises_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// use is the part of a world that has disks, working servers and holders.
type use struct {
	// disks maps the number of each disk's file system to its device, and servers that of each working FUSE mount to it.
	disks   map[string]string
	servers map[string]*scratchnode.FUSE
	holds   []hold
	// dead holds the numbers of the FUSE file systems without a server.
	dead map[string]bool
}

type stagedVolume struct{ path, device string }

type hold struct {
	// mount is the one that is held, in the test's namespace.
	mount scratchnode.Listed
	// inTransit says that no scan can see the holder.
	inTransit bool
}

// newDevice returns the number of the file system that has been mounted since the last step.
func (w *world) newDevice() string {
	mounts := w.Mounts(w.Base)
	return mounts[slices.IndexFunc(mounts, func(m scratchnode.Listed) bool {
		return !slices.ContainsFunc(w.listed, func(old scratchnode.Listed) bool { return old.Device == m.Device })
	})].Device
}

// addDisk returns the number of the new disk.
func (w *world) addDisk(path string) string {
	device := w.Disk(path)
	var st unix.Stat_t
	w.Must(unix.Stat(device, &st))
	if w.disks == nil {
		w.disks = map[string]string{}
	}
	number := fmt.Sprintf("%d:%d", unix.Major(st.Rdev), unix.Minor(st.Rdev))
	w.disks[number] = device
	return number
}

func (w *world) addDeadFUSE(path string) {
	if w.DeadFUSE(path); w.dead == nil {
		w.dead = map[string]bool{}
	}
	w.dead[w.newDevice()] = true
}

func (w *world) addServer(path string) *scratchnode.FUSE {
	f := w.HealthyFUSE(path)
	if w.servers == nil {
		w.servers = map[string]*scratchnode.FUSE{}
	}
	w.servers[w.newDevice()] = f
	return f
}

// slowDown comes last, so that the steps do not have to wait.
func (w *world) slowDown(delays ...time.Duration) {
	if len(w.servers) > 0 {
		w.allServersBecome(scratchnode.Server{Delay: oneOf(w, "delay", delays...)})
	}
}

func (w *world) allServersBecome(server scratchnode.Server) {
	for _, f := range w.servers {
		f.Become(server)
	}
}

// hold keeps a path in use until the test ends, if that is on one of the volume's mounts.
func (w *world) hold(path string) {
	h := hold{mount: lookUp(w.TreeOf(os.Getpid()), path), inTransit: oneOf(w, "in transit", false, true)}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return // a mount has propagated over an ancestor
	}
	file := os.NewFile(uintptr(fd), path)
	if !w.isOnTheVolume(h.mount.Point) {
		w.Must(file.Close())
		return
	}
	w.holds = append(w.holds, h)
	if !h.inTransit {
		w.t.Cleanup(func() { w.Must(file.Close()) })
		return
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	w.Must(err)
	w.t.Cleanup(func() { w.Must(unix.Close(sockets[0])); w.Must(unix.Close(sockets[1])) })
	w.Must(unix.Sendmsg(sockets[0], []byte{0}, unix.UnixRights(fd), nil, 0))
	w.Must(file.Close())
}

// works is false for a FUSE mount that is dead, hung or failing.
func (w *world) works(m scratchnode.Listed) bool {
	return !strings.HasPrefix(m.Type, "fuse") || w.servers[m.Device] != nil
}

func isMountedIn(tree scratchnode.Tree, device string) bool {
	return slices.ContainsFunc(tree.Mounts, func(m scratchnode.Listed) bool { return m.Device == device })
}

// reportedFree returns the hold that a success has passed over, unless one of the stated limits covers it.
func (w *world) reportedFree(s sight, before snapshot) *hold {
	for _, h := range w.holds {
		disk, server := w.disks[h.mount.Device], w.servers[h.mount.Device]
		stillMounted := slices.ContainsFunc(w.trees(), func(tree scratchnode.Tree) bool { return isMountedIn(tree, h.mount.Device) })
		switch {
		case !w.works(h.mount), w.isEmptyDir && disk == "":
			// The rules let these go while they are busy.
		case !w.goesWithTheCallersCopy(before, h.mount) && (disk == "" || stillMounted || s.OwnPIDs):
			// The kernel does not refuse the caller's unmount, as it does not refuse stock's, and no device's release tells.
		case w.evicted && h.inTransit && server == nil && (disk == "" || stillMounted):
			// No scan can tell which mount it holds, and the disk's last mount will say busy.
		case w.evicted && s.OwnPIDs && disk == "" && server == nil:
			// Neither a disk nor a server hangs on it.
		default:
			return &h
		}
	}
	return nil
}

// goesWithTheCallersCopy reports whether unmounts in the caller's namespace reach m, in the test's, and all that is in it.
func (w *world) goesWithTheCallersCopy(before snapshot, m scratchnode.Listed) bool {
	if w.callerTask == os.Getpid() {
		return true
	}
	host, own := before.trees[0], before.trees[slices.Index(w.tasks, w.callerTask)]
	under := shownBy(parentOf(host, m), m.Point)
	hasTwin := slices.ContainsFunc(own.Mounts, func(twin scratchnode.Listed) bool {
		sender := parentOf(own, twin)
		if twinUnder := shownBy(sender, twin.Point); twin.Point != m.Point || twinUnder.device != under.device || twinUnder.directory != under.directory {
			return false
		}
		return slices.ContainsFunc(own.Tags[sender.ID], func(tag string) bool {
			group, isShared := strings.CutPrefix(tag, "shared:")
			tags := host.Tags[host.Parents[m.ID]]
			return isShared && (slices.Contains(tags, tag) || slices.Contains(tags, "master:"+group))
		})
	})
	return hasTwin && !slices.ContainsFunc(host.Mounts, func(child scratchnode.Listed) bool {
		return host.Parents[child.ID] == m.ID && !w.goesWithTheCallersCopy(before, child)
	})
}
