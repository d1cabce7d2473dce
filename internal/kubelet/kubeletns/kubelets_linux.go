package kubeletns

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Kubelets returns the PIDs of this node's kubelets. It leaves out a workload's process that only has a kubelet's
// name, and the kubelet of another node that runs here as a container.
func Kubelets() ([]int, error) {
	pids, err := podprocs.PIDs()
	ownPods := podprocs.PodsOfProcess(1)
	return slices.DeleteFunc(pids, func(pid int) bool {
		return !layout.IsKubelet(nameOf(pid)) || !isHostProcess(pid, ownPods)
	}), err
}

// isHostProcess reports whether a process is alive, belongs to root, and is in no container. ownPods holds the pods that
// the node itself runs in, if it is a container.
func isHostProcess(pid int, ownPods []string) bool {
	status := podprocs.Status(procDir(pid))
	inPod := slices.ContainsFunc(podprocs.PodsOfProcess(pid), func(uid string) bool { return podprocs.IsUID(uid) && !slices.Contains(ownPods, uid) })
	return !inPod && strings.HasPrefix(status["Uid"], "0\t") && len(strings.Fields(status["NSpid"])) <= 1 && !strings.HasPrefix(status["State"], "Z")
}

func nameOf(pid int) string {
	name, _ := dirfd.ReadHead(procDir(pid)+"/comm", make([]byte, 64)) // it may have just ended
	return strings.TrimSuffix(string(name), "\n")
}

// DefaultRoot returns the root directory of the running kubelet. It returns the usual one if none runs, or its root cannot
// be learned.
func DefaultRoot() (string, error) {
	kubelets, err := Kubelets()
	if err != nil {
		return "", err
	}
	var roots []string
	for _, pid := range kubelets {
		root := rootOf(pid)
		if root == "" && nameOf(pid) == "kubelet" {
			root = layout.DefaultRoot
		}
		if root != "" && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	switch len(roots) {
	case 0:
		return layout.DefaultRoot, nil
	case 1:
		return roots[0], nil
	}
	return "", fmt.Errorf("kubelets run on both %s and %s; choose one with --root", report.Quote(roots[0]), report.Quote(roots[1]))
}

// Running describes the running kubelet that uses this root, or returns "" if there is none. A kubelet whose root cannot
// be learned counts if it sees this directory at the same path.
func Running(root string) (string, error) {
	kubelets, err := Kubelets()
	if err != nil {
		return "", err
	}
	ours, err := dirfd.StatTarget(root)
	if err != nil {
		return "", err
	}
	for _, pid := range kubelets {
		theirs, err := dirfd.StatTarget(procDir(pid) + "/root" + cmp.Or(rootOf(pid), root))
		if err != nil {
			theirs, err = dirfd.StatTarget(procDir(pid) + "/root" + root)
		}
		if err == nil && theirs.Identity == ours.Identity {
			return podprocs.Process{PID: pid, Name: nameOf(pid)}.String(), nil
		}
	}
	return "", nil
}

// rootOf returns a kubelet's root directory, or "" if neither its flags nor its sockets show it.
func rootOf(pid int) string {
	root := flagOf(pid, "root-dir")
	if root == "" {
		return rootBySocket(pid)
	}
	if !path.IsAbs(root) {
		dir, _ := os.Readlink(procDir(pid) + "/cwd") // without it, the scan says that the root does not exist
		root = path.Join("/", dir, root)
	}
	return path.Clean(root)
}

// flagOf returns the value of one of a kubelet's flags, or "" if it is not set or the process has ended. MicroK8s keeps
// the flags in a file, where they may refer to environment variables.
func flagOf(pid int, name string) string {
	read := func(file string) string {
		text, _ := os.ReadFile(procDir(pid) + file)
		return string(text)
	}
	args := strings.Split(read("/cmdline"), "\x00")
	file := flagValue(args, "kubelet-args-file")
	if file == "" {
		return flagValue(args, name)
	}
	environment := "\x00" + read("/environ")
	return os.Expand(flagValue(strings.Fields(read("/root"+file)), name), func(variable string) string {
		_, rest, _ := strings.Cut(environment, "\x00"+variable+"=")
		value, _, _ := strings.Cut(rest, "\x00")
		return value
	})
}

// rootBySocket finds the root of a kubelet that hides its arguments, as k3s does. Every kubelet listens on a socket in its
// root's pod-resources directory.
func rootBySocket(pid int) string {
	sockets, _ := os.ReadFile(procDir(pid) + "/net/unix") // it may have just ended
	roots := map[string]string{}
	for line := range strings.Lines(string(sockets)) {
		const inodeField = 6
		start := strings.Index(line, " /")
		if dir := path.Dir(line[start+1:]); start >= 0 && path.Base(dir) == layout.ResourcesDir {
			if fields := strings.Fields(line); len(fields) > inodeField {
				roots["socket:["+fields[inodeField]+"]"] = path.Dir(dir)
			}
		}
	}
	if len(roots) == 0 {
		return ""
	}
	// Anybody can bind such a path, so only the kubelet's own socket counts.
	descriptors, _ := os.ReadDir(procDir(pid) + "/fd")
	for _, fd := range descriptors {
		if link, _ := os.Readlink(procDir(pid) + "/fd/" + fd.Name()); roots[link] != "" {
			return roots[link]
		}
	}
	return ""
}
