package heal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// gatherNode reads the pod's directory, and asks the wanted volumes' mounts there.
func (h *healer) gatherNode(ctx context.Context, wanted []Volume) (*facts, error) {
	own, err := h.eng.Mounts.Read()
	if err != nil {
		return nil, err
	}
	f := &facts{dir: h.Dir, own: own, inDir: visible(own, own.Under(h.Dir)), verdicts: map[*mounttable.Mount]health.Result{}}
	id, err := dirfd.MountID(h.lock, "")
	if f.home = own.ByID(id); err != nil || f.home == nil {
		return nil, cmp.Or(err, errors.New("the mount of the pod's directory is not in this process's mount table"))
	}
	if f.volumes, err = listVolumes(h.Dir); err != nil {
		return nil, err
	}
	for _, v := range f.volumes {
		v.published = mountAt(f.inDir, v.point)
		i := slices.IndexFunc(wanted, func(w Volume) bool { return w.Published == v.point })
		if i < 0 || v.published == nil {
			continue
		}
		v.wanted, v.reportOnly, v.former = true, wanted[i].ReportOnly, h.former
		if h.ask(ctx, f, v.published); f.isDead(v.published) {
			v.staged = stagedMount(own, wanted[i].Staged)
			h.ask(ctx, f, v.staged)
		}
		subPaths := dirfd.Join(h.Dir, layout.SubPathsOf(layout.NestedName(v.name)))
		for _, m := range f.inDir {
			if dirfd.Within(m.Point, subPaths) && layout.IsVolumeMountPoint(m.Point) && f.live(v) != nil {
				v.subPaths = append(v.subPaths, m)
				h.ask(ctx, f, m)
			}
		}
	}
	return f, nil
}

func (h *healer) ask(ctx context.Context, f *facts, m *mounttable.Mount) {
	if m != nil {
		f.verdicts[m] = h.eng.Health.ProbePath(ctx, m.Point, m, deadline.Share(ctx, deadline.Probe))
	}
}

func listVolumes(podDir string) (volumes []*volume, _ error) {
	top := dirfd.Join(podDir, layout.VolumesDir)
	plugins, err := os.ReadDir(top)
	if err != nil {
		return nil, err
	}
	for _, dir := range plugins {
		plugin := layout.Unescape(dir.Name())
		entries, err := os.ReadDir(dirfd.Join(top, dir.Name()))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			v := &volume{name: entry.Name(), point: top + "/" + dir.Name() + "/" + entry.Name(), persistent: !layout.IsEphemeral(plugin)}
			if plugin == layout.CSIPlugin {
				v.point = dirfd.Join(v.point, layout.CSIMountName)
			}
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

// stagedMount returns the one mount at a staging path or, as Ceph has it, one level down. Otherwise it returns nil.
func stagedMount(own *mounttable.Table, staging string) *mounttable.Mount {
	if staging == "" {
		return nil
	}
	mounts := visible(own, own.Under(staging))
	if len(mounts) > 0 && (mounts[0].Point == staging || len(mounts) == 1 && layout.IsStagedAt(mounts[0].Point)) {
		return mounts[0]
	}
	return nil
}

// gatherContainers reads each mount namespace of the pod's processes, and asks the mounts there that may be copies.
func (h *healer) gatherContainers(ctx context.Context, f *facts, pids []int) error {
	own, err := os.Readlink("/proc/thread-self/ns/mnt")
	if err != nil {
		return err
	}
	byNamespace := map[string]*container{}
	for _, pid := range pids {
		namespace, err := os.Readlink(procDir(pid) + "/ns/mnt")
		// A process in a chroot sees only a part of its namespace, so another one is tried until the container has a name.
		if known := byNamespace[namespace]; err == nil && (namespace == own || known != nil && known.name != "") {
			continue
		}
		var c container
		if err == nil {
			c, err = h.readContainer(f, pid)
		}
		switch {
		case hasEnded(err):
			continue
		case err != nil:
			return fmt.Errorf("read the mounts of pid %d: %w", pid, err)
		case byNamespace[namespace] == nil:
			byNamespace[namespace] = new(container)
			f.containers = append(f.containers, byNamespace[namespace])
		}
		*byNamespace[namespace] = c
	}
	for _, c := range f.containers {
		h.askCopies(ctx, f, c)
	}
	return nil
}

func (h *healer) readContainer(f *facts, pid int) (container, error) {
	mounts, err := mounttable.ReadFile(procDir(pid) + "/mountinfo")
	if err != nil {
		return container{}, err
	}
	c := container{pid: pid, table: mounttable.NewTable(mounts)}
	c.name, c.mounts = f.nameOf(c.table), visible(c.table, c.table.Under("/"))
	c.declared = h.Declared[c.name]
	if h.ConfiguredMounts != nil {
		c.configured = h.ConfiguredMounts(pid)
	}
	c.ownUsers, err = hasOwnUsers(pid)
	return c, err
}

// hasOwnUsers asks for the owner of the process's mount namespace, which need not be the user namespace that it is in.
func hasOwnUsers(pid int) (bool, error) {
	var ours, theirs unix.Stat_t
	if err := unix.Stat("/proc/self/ns/user", &ours); errors.Is(err, unix.ENOENT) {
		return false, nil // the kernel has no user namespaces
	}
	namespace, err := openNamespaceOf(pid)
	if err != nil {
		return false, err
	}
	defer dirfd.Close(namespace)
	owner, err := unix.IoctlRetInt(namespace, unix.NS_GET_USERNS)
	if err != nil {
		return false, os.NewSyscallError("ask for the namespace's owner", err)
	}
	defer dirfd.Close(owner)
	err = unix.Fstat(owner, &theirs)
	return ours.Ino != theirs.Ino, err
}

// askCopies asks each copy, since a new NFS mount can share its device with the old one. It also asks the servers on the way.
func (h *healer) askCopies(ctx context.Context, f *facts, c *container) {
	for _, m := range c.mounts {
		mayBeCopy := f.ownerOf(m) != nil || m.HasServer() && slices.ContainsFunc(f.volumes, func(v *volume) bool { return v.wanted && alike(v.published, m) })
		if !mayBeCopy || f.isViewOfTheNode(c, m) {
			continue
		}
		way := c.table.Above(m)
		slices.Reverse(way)
		for _, next := range append(way, m) {
			if _, asked := f.verdicts[next]; !asked && (next == m || next.HasServer()) && f.obstacle(c, next) == nil {
				open := func() (int, error) { return openIn(c.pid, next) }
				f.verdicts[next] = h.eng.Health.ProbeOpened(ctx, open, next, deadline.Share(ctx, deadline.Probe))
			}
		}
	}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// hasEnded reports whether err comes from a process that has gone. The table of one that is ending gives EINVAL.
func hasEnded(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL)
}
