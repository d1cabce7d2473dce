package wake

import (
	"cmp"
	"context"
	"fmt"
	iofs "io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// findUsers fills in the mounts, containers and holders. After an error there may be more.
func (w *Waker) findUsers(ctx context.Context, fs *fileSystem, f *Facts, kubelet []int) error {
	ctx, cancel := w.engine.WithTimeout(ctx, deadline.Unmount)
	defer cancel()
	users := w.engine.Holders.OfFileSystem(ctx, fs.mount.Device)
	if users.Own == nil {
		return users.Incomplete
	}
	fs.noteMounts(users.Own, w.config.Deleted)
	for _, m := range users.Mounts {
		mount := Mount{Where: report.Quote(m.Point)}
		if m.Table != users.Own {
			mount.Where += fmt.Sprint(" of pid ", m.PID)
		}
		if place, placed := m.Table.PlaceUnder(m.Mount); placed {
			mount.Pod = fs.podOn[place]
		}
		mount.Deleted = slices.Contains(fs.pods, mount.Pod)
		f.Mounts = append(f.Mounts, mount)
	}
	f.Mounts = append(f.Mounts, fs.stagedForOthers(w.config.Deleted)...)
	f.Mounts = append(f.Mounts, fs.awaitedBy(w.config.Successors)...)
	for _, holder := range users.Holders {
		if !slices.Contains(kubelet, holder.PID) {
			f.Holders = append(f.Holders, holder.String())
		}
	}
	loops, loopsErr := w.loopsOn(ctx, fs)
	f.Holders = append(f.Holders, loops...)

	processes, err := podprocs.Find(users.Own)
	for _, uid := range fs.pods {
		for _, process := range processes[uid] {
			if !isSandbox(process.PID, uid) {
				f.Containers = append(f.Containers, process.String())
			}
		}
	}
	return cmp.Or(users.Incomplete, loopsErr, err)
}

// stagedForOthers finds the pods that are about to get a staged volume. The kubelet writes a volume's metadata before it
// has the driver publish it, so those have no mount yet.
func (fs *fileSystem) stagedForOthers(deleted func(uid string) bool) (mounts []Mount) {
	if len(fs.stagedFor) == 0 {
		return nil
	}
	dirs, _ := iofs.Glob(os.DirFS(fs.root), csiVolumes) // the pattern is a constant
	for _, dir := range dirs {
		dir = path.Join(fs.root, dir)
		data, known := readCSIVolume(dir)
		staged, uid := path.Join(fs.root, layout.PluginsDir, data.StagedDir()), podAt(fs.root, dir)
		if known && fs.stagedFor[staged] != "" && !deleted(uid) {
			mounts = append(mounts, Mount{Where: report.Quote(staged), Pod: uid})
		}
	}
	return mounts
}

// awaitedBy finds the pods that a force would leave with a dead staged volume, although the disk shows nothing of them.
// The kubelet does not begin to set a staged volume up while it is blocked in another pod's teardown of it.
// NFS works again after a force, which therefore only helps them.
func (fs *fileSystem) awaitedBy(successors func(uid string) []string) (mounts []Mount) {
	if !fs.isStaged || !fs.mount.IsFUSE() {
		return nil
	}
	for staged, deleted := range fs.stagedFor {
		for _, uid := range successors(deleted) {
			mounts = append(mounts, Mount{Where: report.Quote(staged), Pod: uid})
		}
	}
	return mounts
}

// isSandbox reports whether a process in a pod's cgroup is in none of its containers. A kubelet that is blocked while it
// starts a container never stops the sandbox. It mounts a termination log in each container, and none in the sandbox.
func isSandbox(pid int, uid string) bool {
	mounts, err := mounttable.ReadFile(procDir(pid) + "/mountinfo")
	return err == nil && !slices.ContainsFunc(mounts, func(m mounttable.Mount) bool {
		return strings.Contains(m.Root, "/"+uid+"/"+layout.ContainersDir+"/")
	})
}

// loopsOn finds the loop devices whose files may be on the file system. One whose file is on a silent server does not say.
func (w *Waker) loopsOn(ctx context.Context, fs *fileSystem) (found []string, err error) {
	devices, err := loop.List()
	for _, device := range devices {
		if status, err := w.engine.Loops.Status(ctx, device); err == nil && status.Dev == fs.number() || deadline.Passed(err) {
			found = append(found, report.Holder{Name: device.Path(), Use: "loop device"}.String())
		}
	}
	return found, err
}

// kubeletsProcesses returns the kubelet, and the mount(8) and umount(8) that it runs. Those are known by its cgroup and
// not by their parent: the kubelet kills a umount that hangs, and then waits for the umount.nfs that is left.
func (w *Waker) kubeletsProcesses() ([]int, error) {
	kubelets, err := w.config.Kubelets()
	pids, pidsErr := podprocs.PIDs()
	read := func(pid int, name string) string {
		text, _ := os.ReadFile(procDir(pid) + "/" + name) // it may have just ended
		return string(text)
	}
	all := slices.Clone(kubelets)
	for _, pid := range pids {
		program, _, _ := strings.Cut(strings.TrimSpace(read(pid, "comm")), ".")
		if (program == "mount" || program == "umount") &&
			slices.ContainsFunc(kubelets, func(kubelet int) bool { return read(kubelet, "cgroup") == read(pid, "cgroup") }) {
			all = append(all, pid)
		}
	}
	return all, cmp.Or(err, pidsErr)
}
