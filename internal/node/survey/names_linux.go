package survey

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// enough is more than the part of a file that has a name in it.
const enough = 4096

// findNames reads the names of the log directories. Other sources of names are a courtesy, so their errors are ignored.
func (s *surveyor) findNames() {
	s.findNodeName()
	if s.PodLogs == "" {
		return
	}
	entries, err := os.ReadDir(s.PodLogs)
	s.PodLogsErr = err
	for _, entry := range entries {
		if namespace, name, uid, ok := layout.ParseLogDir(entry.Name()); ok && s.podsByUID[uid] != nil {
			s.podsByUID[uid].Namespace, s.podsByUID[uid].Name = namespace, name
		}
	}
	for _, p := range s.Pods {
		if p.Name != "" {
			continue
		}
		hosts, _ := s.pods.read(dirfd.Join(p.Path, layout.HostsFile), enough)
		if p.Hostname, p.Namespace = layout.ParseHosts(string(hosts)); p.Hostname != "" && p.Namespace == "" {
			p.Namespace = s.serviceAccountNamespace(p)
		}
	}
}

func (s *surveyor) serviceAccountNamespace(p *Pod) string {
	for _, v := range p.Volumes {
		if v.Plugin == layout.ProjectedPlugin && strings.HasPrefix(v.Name, layout.ServiceAccountPrefix) && v.Point != nil && v.Point.Own {
			return s.readProjected(v.Path, layout.NamespaceFile)
		}
	}
	return ""
}

// readProjected returns "" for a file that it cannot read.
func (s *surveyor) readProjected(volume, file string) string {
	parentPath, name := dirfd.Split(volume)
	parent, err := s.pods.openDir(parentPath)
	if err != nil {
		return ""
	}
	defer parent.Close()
	dir, err := s.Enter(parent.Entry(name))
	if err != nil {
		return ""
	}
	defer dir.Close()
	link := make([]byte, unix.NAME_MAX)
	if size, err := unix.Readlinkat(dir.FD, layout.AtomicLink, link); err == nil && dirfd.CheckName("link", string(link[:size])) == nil {
		file = string(link[:size]) + "/" + file
	}
	content, _ := Area{Dir: dir, node: s.Node}.read(dirfd.Join(volume, file), enough)
	return strings.TrimSpace(string(content))
}

// findNodeName takes the name that the kubelet has given a CSI driver, or else the one that it takes by default.
func (s *surveyor) findNodeName() {
	for _, p := range s.Pods {
		for _, v := range p.Volumes {
			if s.Name = v.Metadata.NodeName; s.Name != "" {
				return
			}
		}
	}
	hostname, _ := os.Hostname()
	s.Name = strings.ToLower(hostname)
}
