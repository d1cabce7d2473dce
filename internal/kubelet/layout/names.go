package layout

import (
	"path"
	"slices"
	"strings"
)

// The kubelet's defaults.
const (
	DefaultRoot    = "/var/lib/kubelet"
	DefaultPodLogs = "/var/log/pods"
)

// Every kubelet listens on a socket in its root.
const (
	ResourcesDir    = "pod-resources"
	ResourcesSocket = "kubelet.sock"
)

// A pod's service account is a projected volume, whose files are links into a directory that AtomicLink names.
const (
	ProjectedPlugin      = "kubernetes.io/projected"
	ServiceAccountPrefix = "kube-api-access-"
	AtomicLink           = "..data"
	NamespaceFile        = "namespace"
)

// IsSocketOf reports whether an entry of RegistryDir is named for a driver. node-driver-registrar adds "-reg.sock".
func IsSocketOf(name, driver string) bool {
	return strings.HasPrefix(name, driver+"-") || name == driver+".sock"
}

// ParseLogDir splits the name of a pod's log directory, which is NAMESPACE_NAME_UID.
func ParseLogDir(dirName string) (namespace, name, uid string, ok bool) {
	parts := strings.SplitN(dirName, "_", 3)
	if len(parts) != 3 {
		return "", "", "", false
	}
	return parts[0], parts[1], parts[2], true
}

// ParseHosts returns the pod's host name and namespace from the content of HostsFile, where the pod's line follows the
// fixed ones. A pod on the host's network has no such line. Only a pod with a subdomain has its namespace there, as
// HOST.SUBDOMAIN.NAMESPACE.svc.DOMAIN.
func ParseHosts(hosts string) (hostname, namespace string) {
	_, rest, _ := strings.Cut(hosts, "\tip6-allrouters\n")
	line, _, _ := strings.Cut(rest, "\n")
	fields := strings.Fields(line)
	if len(fields) < 2 || fields[0] == "#" || !strings.HasPrefix(hosts, "# Kubernetes-managed hosts file.\n") {
		return "", ""
	}
	hostname = fields[len(fields)-1]
	if domain, qualified := strings.CutPrefix(fields[1], hostname+"."); qualified {
		if labels := strings.Split(domain, "."); len(labels) > 2 && labels[2] == "svc" {
			namespace = labels[1]
		}
	}
	return hostname, namespace
}

// Hostname returns the host name that the kubelet makes of a pod's name.
func Hostname(podName string) string {
	const longest = 63
	if len(podName) <= longest {
		return podName
	}
	return strings.TrimRight(podName[:longest], "-.")
}

// NestedName turns a volume's escaped name into the relative path that the kubelet uses where it does not escape the
// name's slashes. The result never leads upwards.
func NestedName(dirName string) string { return path.Clean("/" + Unescape(dirName))[1:] }

// IsKubelet reports whether a process's name is that of a program that is, or contains, a kubelet.
func IsKubelet(name string) bool {
	return slices.Contains([]string{"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"}, name)
}
