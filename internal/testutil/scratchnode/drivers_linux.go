package scratchnode

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Driver lays out the volumes of one CSI driver, as the kubelet does.
type Driver struct {
	Name string
	node *Node
}

// Driver returns a driver that is not registered yet.
func (n *Node) Driver(name string) Driver {
	n.Mkdir(n.Root, "plugins_registry")
	return Driver{Name: name, node: n}
}

// Register listens as node-driver-registrar does, until the test ends.
func (d Driver) Register() Driver {
	d.node.t.Helper()
	d.node.Listen(d.node.Root, "plugins_registry", d.Name+"-reg.sock")
	return d
}

// Listen listens on a socket until the test ends, however long its path is.
func (n *Node) Listen(path ...string) {
	n.t.Helper()
	dirName, name := filepath.Split(filepath.Join(path...))
	dir, err := os.Open(n.Mkdir(dirName))
	n.Must(err)
	defer dir.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)})
	n.Must(err)
	listener.SetUnlinkOnClose(false)
	n.t.Cleanup(func() { _ = listener.Close() }) // nothing was written
}

func (d Driver) target(pod, name, mode string) string {
	d.node.t.Helper()
	dir := d.node.PodVolume(pod, "csi", strings.ReplaceAll(name, "/", "~"))
	d.node.Write(fmt.Sprintf(`{"attachmentID":"csi-1f","driverName":%q,"nodeName":"worker-1","specVolID":%q,"volumeHandle":"vol-%s","volumeLifecycleMode":%q}`+"\n",
		d.Name, name, name, mode), dir, "vol_data.json")
	return filepath.Join(dir, "mount")
}

// Target makes a persistent volume's directory in a pod, and returns the path that the driver has yet to make.
func (d Driver) Target(pod, name string) string { return d.target(pod, name, "Persistent") }

// InlineTarget is Target for a volume that the pod itself declares.
func (d Driver) InlineTarget(pod, name string) string { return d.target(pod, name, "Ephemeral") }

// Placeholder makes what a kubelet from 1.34 leaves for a driver that does not stage, and returns the empty mount point.
func (d Driver) Placeholder(name string) string {
	d.node.t.Helper()
	return d.node.Mkdir(d.node.Root, "plugins/kubernetes.io/csi", d.Name, fmt.Sprintf("%x", sha256.Sum256([]byte("vol-"+name))), "globalmount")
}

// Staged makes a volume's staged directory, and returns the empty mount point.
func (d Driver) Staged(name string) string {
	d.node.t.Helper()
	point := d.Placeholder(name)
	d.node.Write(fmt.Sprintf(`{"driverName":%q,"volumeHandle":"vol-%s"}`+"\n", d.Name, name), filepath.Dir(point), "vol_data.json")
	return point
}

// Backdate makes a directory or a file look that much older, and returns it. A later change in it undoes that.
func (n *Node) Backdate(path string, age time.Duration) string {
	n.t.Helper()
	n.Must(os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	return path
}

// LeakBinds binds a directory over itself so many times. Under a shared root each time doubles the mounts, and adds one.
func (n *Node) LeakBinds(dir string, times int) {
	n.t.Helper()
	for range times {
		n.RecursiveBind(n.Mkdir(dir), dir)
	}
}
