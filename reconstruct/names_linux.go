package reconstruct

import (
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/at"
)

// findNames reads the names of the log directories, NAMESPACE_NAME_UID. Names are a courtesy, so errors are ignored.
func (s *survey) findNames() {
	entries, err := os.ReadDir(s.podLogs)
	if err != nil {
		return
	}
	for _, entry := range entries {
		if parts := strings.SplitN(entry.Name(), "_", 3); len(parts) == 3 && s.pods[types.UID(parts[2])] != nil {
			p := s.pods[types.UID(parts[2])]
			p.Namespace, p.Name = parts[0], parts[1]
		}
	}
	for _, p := range s.pods {
		if p.Name == "" {
			const enough = 4096
			hosts, _ := s.podsDir.read(at.Join(p.Path, "etc-hosts"), enough)
			p.Hostname = hostnameIn(string(hosts))
		}
	}
}

// hostnameIn finds the pod's own line, which follows the fixed ones. A pod on the host's network has none.
func hostnameIn(hosts string) string {
	_, rest, _ := strings.Cut(hosts, "\tip6-allrouters\n")
	line, _, _ := strings.Cut(rest, "\n")
	fields := strings.Fields(line)
	if len(fields) < 2 || fields[0] == "#" || !strings.HasPrefix(hosts, "# Kubernetes-managed hosts file.\n") {
		return ""
	}
	return fields[len(fields)-1]
}
