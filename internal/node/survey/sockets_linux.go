package survey

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/kubeletns"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// findDrivers asks whether each CSI driver that has a volume here is registered.
func (s *surveyor) findDrivers() {
	s.Registered = map[string]bool{}
	dir, err := dirfd.OpenRoot(dirfd.Join(s.Root, layout.RegistryDir))
	if err != nil {
		return // HasRegistry says so
	}
	defer dir.Close()
	sockets, err := dir.Names()
	s.HasRegistry = err == nil
	ask := func(driver string) {
		if _, asked := s.Registered[driver]; !asked && driver != "" {
			s.Registered[driver] = slices.ContainsFunc(sockets, func(name string) bool {
				return layout.IsSocketOf(name, driver) && listens(dir.Entry(name))
			})
		}
	}
	for _, st := range s.Staged {
		ask(st.Metadata.Driver)
	}
	for _, p := range s.Pods {
		for _, v := range p.Volumes {
			ask(v.Metadata.Driver)
		}
	}
}

// listens says yes when in doubt.
func listens(socket dirfd.Entry) bool {
	// By a descriptor, since a socket's path is limited to 107 bytes.
	file, err := unix.Openat(socket.Dir, socket.Name, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return !Absent(err)
	}
	defer dirfd.Close(file)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer dirfd.Close(fd)
	return !errors.Is(unix.Connect(fd, &unix.SockaddrUnix{Name: dirfd.ProcPath(file)}), unix.ECONNREFUSED)
}

func (s *surveyor) findKubelet() (err error) {
	s.KubeletStarted = s.root.modified(dirfd.Join(s.Root, layout.ResourcesDir+"/"+layout.ResourcesSocket))
	s.Kubelet, err = RunningKubelet(s.Root)
	return err
}

// RunningKubelet describes the kubelet that runs on a root, or returns "". The socket finds a kubelet of any name,
// and the processes one that has only just started.
func RunningKubelet(root string) (string, error) {
	kubelet, err := kubeletns.Running(root)
	if kubelet != "" || err != nil {
		return kubelet, err
	}
	dir, err := dirfd.OpenRoot(dirfd.Join(root, layout.ResourcesDir))
	if err != nil {
		return "", nil //nolint:nilerr // without the directory there is no socket
	}
	defer dir.Close()
	if socket := dir.Entry(layout.ResourcesSocket); listens(socket) {
		return "it listens on " + socket.Path, nil
	}
	return "", nil
}
