package podprocs

import (
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"regexp"
)

// bundles has the places where containerd, also as k3s and k0s run it, and CRI-O keep a running container's OCI
// configuration. The container's ID goes between the two parts.
var bundles = []struct{ before, after string }{
	{"run/containerd/io.containerd.runtime.v2.task/*", "config.json"},
	{"run/*/containerd/io.containerd.runtime.v2.task/*", "config.json"},
	{"run/containers/storage/*-containers", "userdata/config.json"},
}

var containerID = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

// ConfiguredMounts returns the paths on which the runtime has mounted something in a process's container, whether or not
// those mounts are still there. It returns nil if the runtime keeps its records in no known place.
func ConfiguredMounts(pid int) []string {
	return configuredMounts(os.DirFS("/proc/1/root"), cgroupsOfProcess(pid))
}

func configuredMounts(node fs.FS, cgroups string) []string {
	// A cgroup can have several IDs, as on a node that is a container itself.
	for _, id := range containerID.FindAllString(cgroups, -1) {
		for _, bundle := range bundles {
			files, _ := fs.Glob(node, path.Join(bundle.before, id, bundle.after)) // it fails only for a bad pattern
			if len(files) > 0 {
				return destinations(node, files[0])
			}
		}
	}
	return nil
}

func destinations(node fs.FS, file string) (points []string) {
	var config struct {
		Mounts []struct {
			Destination string `json:"destination"`
		} `json:"mounts"`
	}
	// The file goes when its container ends.
	if text, err := fs.ReadFile(node, file); err != nil || json.Unmarshal(text, &config) != nil {
		return nil
	}
	for _, m := range config.Mounts {
		points = append(points, path.Join("/", m.Destination))
	}
	return points
}
