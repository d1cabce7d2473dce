package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

// listedNode is a scan of the node, and what the list of pods says about it. Without a list, both its forms are zero.
type listedNode struct {
	*reconstruct.Node
	// parsed is the list as it was read. list is the part of it that shows which pods exist, in the library's form.
	parsed podlist.List
	list   reconstruct.PodList
}

// openPodList opens the file that --pods names. It returns nil if there is none.
func (a *app) openPodList() (*os.File, error) {
	switch {
	case a.podsFile == "":
		return nil, nil
	case a.podsFile == "-" && isTerminal(os.Stdin):
		return nil, errors.New("--pods - reads a pipe; feed it from: " + podlist.Command)
	}
	file := os.Stdin
	if a.podsFile != "-" {
		var err error
		if file, err = a.openListFile(); err != nil {
			return nil, fmt.Errorf("pod list: %w", err)
		}
	}
	switch info, err := file.Stat(); {
	case err != nil:
		return nil, fmt.Errorf("pod list: %w", err)
	case info.IsDir():
		return nil, a.listError(errors.New("it is a directory"))
	case info.Size() > podlist.MaxSize:
		return nil, a.listError(fmt.Errorf("%w; make it with: %s", podlist.ErrTooLarge, podlist.Command))
	}
	return file, nil
}

// pipeTimeout is how long a named pipe may lack a writer, unless --timeout says otherwise.
const pipeTimeout = 10 * time.Second

// openListFile gives up on a named pipe that nobody opens for writing.
func (a *app) openListFile() (*os.File, error) {
	limit := cmp.Or(a.timeout, pipeTimeout)
	ctx, cancel := context.WithTimeoutCause(context.Background(), limit,
		fmt.Errorf("%s did not open within the timeout of %v; if it is a named pipe, start its writer first", report.Quote(a.podsFile), limit))
	defer cancel()
	return interruptibly(ctx, func() (*os.File, error) { return os.Open(a.podsFile) })
}

func (a *app) listIsLive() bool { return a.podsFile == "" && a.hasAPIServer }

// requireList refuses a command that has nowhere to get a list from.
func (a *app) requireList(command string) error {
	if a.needsList = true; a.podsFile == "" && !a.hasAPIServer {
		return errors.New(command + " needs --pods FILE, with the output of: " + podlist.Command)
	}
	return nil
}

func (a *app) listError(err error) error {
	return report.PathError("pod list", cmp.Or(a.podsFile, "of the API server"), err)
}

// canRereadList reports whether another command would find the same list at the path that --pods gives.
func (a *app) canRereadList() bool {
	if a.podsFile == "" || a.podsFile == "-" {
		return false
	}
	// These name a descriptor of this process, even where that is a regular file.
	if file := a.absolute(a.podsFile); file == "/dev/stdin" || dirfd.Within(file, "/dev/fd") || dirfd.Within(file, "/proc") && strings.Contains(file, "/fd/") {
		return false
	}
	info, err := a.input.podList.Stat()
	return err == nil && info.Mode().IsRegular()
}

// scanNode scans the node and reads the list. args are the command's POD arguments, which are also looked for among the
// listed pods that have no directory here.
func (a *app) scanNode(ctx context.Context, args ...string) (listedNode, error) {
	listedAt := time.Now()
	node, err := reconstruct.Scan(ctx, a.input.root, reconstruct.WithPodLogs(a.podLogs), reconstruct.WithProbeTimeout(a.probeTimeout))
	if err != nil {
		return listedNode{}, a.explainScan(err)
	}
	if len(node.Unread) > 0 && os.Geteuid() > 0 {
		return listedNode{}, fmt.Errorf("%s; run as root", node.Unread[0])
	}
	v := listedNode{Node: node}
	v.Name = cmp.Or(a.input.nodeName, v.Name)
	if a.podsFile == "" && !a.hasAPIServer {
		return v, nil
	}
	if info, err := a.input.podList.Stat(); err == nil && info.Mode().IsRegular() && info.ModTime().Before(listedAt) {
		listedAt = info.ModTime()
	}
	here := map[string]bool{}
	for _, pod := range v.Pods {
		here[string(pod.UID)] = true
	}
	var asked []string
	for _, arg := range args {
		asked = append(asked, strings.ToLower(path.Base(arg)))
	}
	v.parsed, err = interruptibly(ctx, func() (podlist.List, error) {
		return podlist.Read(a.input.podList, func(uid string) bool { return here[uid] }, asked...)
	})
	if a.listIsLive() {
		// Nobody has limited this list to a namespace, even if all its pods are in one.
		v.parsed.Namespaces = nil
	}
	v.Name = cmp.Or(v.parsed.NodeName, v.Name)
	v.list = reconstruct.PodList{At: listedAt, Pods: map[types.UID]reconstruct.ListedPod{}, Namespaces: v.parsed.Namespaces, Partial: v.parsed.Partial != ""}
	for i, pod := range v.Pods {
		listed, has := v.parsed.Pods[string(pod.UID)]
		if listed.Name != "" {
			v.Pods[i].Namespace, v.Pods[i].Name, v.Pods[i].Hostname = listed.Namespace, listed.Name, ""
		}
		// The runtime keeps a deleted pod's sandbox, so its list does not show that a pod is alive.
		if has && !v.parsed.FromRuntime {
			v.list.Pods[pod.UID] = reconstruct.ListedPod(listed)
		}
	}
	return v, a.listError(err)
}

// explainScan adds what an operator can do about a failed scan.
func (a *app) explainScan(err error) error {
	switch {
	case errors.Is(err, os.ErrNotExist) && !a.rootGiven:
		return fmt.Errorf("%w; if the kubelet is stopped, give its --root-dir as --root (k0s has /var/lib/k0s/kubelet, "+
			"and MicroK8s /var/snap/microk8s/common/var/lib/kubelet); %s", err, whereToRun)
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%w; give the kubelet's --root-dir as --root, and %s", err, whereToRun)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; run as root", err)
	}
	return err
}

const whereToRun = "run this on the node or from kubectl debug node/NAME --profile=sysadmin"

// interruptibly stops waiting for read when ctx ends. A read from a pipe or a terminal cannot itself be cancelled.
func interruptibly[T podlist.List | string | *os.File](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
