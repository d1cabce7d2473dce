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

// findKubelets leaves out what a workload could have named so, and the kubelets of nodes that are containers here.
func findKubelets() ([]int, error) {
	pids, err := podprocs.PIDs()
	ownPods := podprocs.PodsOfProcess(1)
	return slices.DeleteFunc(pids, func(pid int) bool {
		return !layout.IsKubelet(nameOf(pid)) || !isNodesOwn(pid, ownPods)
	}), err
}

// isNodesOwn reports whether a process is root's, and in no container. ownPods are those that the node itself runs in.
func isNodesOwn(pid int, ownPods []string) bool {
	status := podprocs.Status(procDir(pid))
	inPod := slices.ContainsFunc(podprocs.PodsOfProcess(pid), func(uid string) bool { return podprocs.IsUID(uid) && !slices.Contains(ownPods, uid) })
	return !inPod && strings.HasPrefix(status["Uid"], "0\t") && len(strings.Fields(status["NSpid"])) <= 1 && !strings.HasPrefix(status["State"], "Z")
}

func nameOf(pid int) string {
	name, _ := dirfd.ReadHead(procDir(pid)+"/comm", make([]byte, 64)) // it may have just ended
	return strings.TrimSuffix(string(name), "\n")
}

// DefaultRoot returns the root of the running kubelet, and the usual one if none runs or tells.
func DefaultRoot() (string, error) {
	kubelets, err := findKubelets()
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

// Running describes a kubelet that has this root, or that can see it and has no other. It returns "" if there is none.
func Running(root string) (string, error) {
	kubelets, err := findKubelets()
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

// rootOf returns "" if the process does not tell.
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

// flagOf returns "" for a process that has ended. MicroK8s keeps the flags in a file, with variables in them.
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

// rootBySocket is for k3s, which hides its arguments. Its kubelet listens in the root's ResourcesDir, as all do.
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
