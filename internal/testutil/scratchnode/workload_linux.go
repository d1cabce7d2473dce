package scratchnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

func init() { Register("workload", runWorkload) }

// VolumeMount is a mount that a runtime makes in a container.
type VolumeMount struct {
	// Source is a path on the node. Without one, the container gets a tmpfs of its own.
	Source, Path string
	// Flags, such as unix.MS_RDONLY, are set by a remount.
	Flags uintptr
	// Propagation is unix.MS_PRIVATE unless it is set.
	Propagation uintptr
}

// Workload describes a container of a UniquePod.
type Workload struct {
	Name   string
	Mounts []VolumeMount
	// OwnUsers gives it a user namespace, in which it is root.
	OwnUsers bool
	// Opens is a file in the container that it keeps open, if set.
	Opens string
}

// Container is a process in a pod's cgroup, with a mount namespace of its own and a pivoted root.
type Container struct {
	*Process
	node *Node
}

// RunContainer starts a container as the kubelet and a runtime do, with a termination log in the pod's directory.
func (n *Node) RunContainer(pod string, w Workload) *Container {
	n.t.Helper()
	if n.joins[pod] == nil {
		n.joins[pod] = n.PodCgroup(pod)
	}
	log := n.Write("", pod, "containers", w.Name, strconv.Itoa(n.next()))
	w.Mounts = append(slices.Clone(w.Mounts), VolumeMount{Source: log, Path: "/dev/termination-log"})
	described, err := json.Marshal(w)
	n.Must(err)
	namespaces := uintptr(unix.CLONE_NEWNS)
	if w.OwnUsers {
		namespaces |= unix.CLONE_NEWUSER
	}
	c := &Container{Process: n.StartIn(namespaces, "workload", n.Mkdir(n.Base, "rootfs"), string(described)), node: n}
	n.joins[pod](c.PID)
	return c
}

// Path returns a path by which the test sees what the container sees.
func (c *Container) Path(inside string) string {
	return "/proc/" + strconv.Itoa(c.PID) + "/root" + inside
}

// Read returns a file's content as the container reads it, or else the error's text.
func (c *Container) Read(inside string) string {
	content, err := os.ReadFile(c.Path(inside))
	if err != nil {
		return errors.Unwrap(err).Error()
	}
	return string(content)
}

// Mounts returns what the kernel lists at or under a path in the container.
func (c *Container) Mounts(inside string) []Listed { return c.node.MountsOf(c.PID, inside) }

// MakeWritable has the container itself remount a path without flags, and returns the errno, or 0.
func (c *Container) MakeWritable(inside string) unix.Errno {
	c.node.t.Helper()
	request := c.node.Write(inside, c.Path("/remount"))
	c.node.Must(unix.Kill(c.PID, unix.SIGUSR1))
	c.node.Eventually("the container has tried", func() bool { return !c.node.Exists(request) })
	errno, err := strconv.Atoi(c.Read("/remounted"))
	c.node.Must(err)
	return unix.Errno(errno)
}

func runWorkload(args []string, ready func()) error {
	root := args[0]
	var w Workload
	if err := json.Unmarshal([]byte(args[1]), &w); err != nil {
		return err
	}
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""), unix.Mount("rootfs", root, "tmpfs", 0, "")); err != nil {
		return err
	}
	for _, m := range w.Mounts {
		if err := m.makeIn(root); err != nil {
			return fmt.Errorf("mount %s: %w", m.Path, err)
		}
	}
	if err := errors.Join(unix.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return err
	}
	if w.Opens != "" {
		if err := grab(OpenFile, w.Opens); err != nil {
			return err
		}
	}
	requests := make(chan os.Signal, 1)
	signal.Notify(requests, unix.SIGUSR1)
	ready()
	for range requests {
		path, err := os.ReadFile("/remount")
		var errno unix.Errno
		errors.As(unix.Mount("", string(path), "", unix.MS_BIND|unix.MS_REMOUNT, ""), &errno)
		if err := errors.Join(err, os.WriteFile("/remounted", []byte(strconv.Itoa(int(errno))), 0o600), os.Remove("/remount")); err != nil {
			return err
		}
	}
	return nil
}

func (m VolumeMount) makeIn(root string) error {
	target := filepath.Join(root, m.Path)
	source, err := os.Stat(m.Source)
	if err == nil && !source.IsDir() {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	} else {
		err = os.MkdirAll(target, 0o755)
	}
	switch {
	case err != nil:
		return err
	case m.Source == "":
		return unix.Mount("own", target, "tmpfs", 0, "")
	}
	if m.Propagation == 0 {
		m.Propagation = unix.MS_PRIVATE
	}
	err = errors.Join(unix.Mount(m.Source, target, "", unix.MS_BIND|unix.MS_REC, ""), unix.Mount("", target, "", unix.MS_REC|m.Propagation, ""))
	if err != nil || m.Flags == 0 {
		return err
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|m.Flags, "")
}

// Bindfs serves a directory at a mount point with a real FUSE daemon. The mount is dead once that has been stopped.
func (n *Node) Bindfs(files, point string) *Process {
	n.t.Helper()
	NeedRoot(n.t)
	NeedProgram(n.t, "bindfs")
	// With attributes in the cache and no names, a lookup after the daemon's death gets as far as asking for the name.
	cmd := exec.Command("bindfs", "-f", "-o", "attr_timeout=3600,entry_timeout=0", files, point)
	cmd.Stderr = os.Stderr
	n.Must(cmd.Start())
	daemon := &Process{PID: cmd.Process.Pid, Wait: sync.OnceValue(cmd.Wait), cmd: cmd}
	n.t.Cleanup(daemon.Stop)
	n.Eventually("bindfs has mounted", func() bool {
		var st unix.Statfs_t
		return unix.Statfs(point, &st) == nil && st.Type == unix.FUSE_SUPER_MAGIC
	})
	return daemon
}
