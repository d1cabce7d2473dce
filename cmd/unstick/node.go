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

// view is the node, and what --pods says about it.
type view struct {
	*reconstruct.Node
	file podlist.List
	list reconstruct.PodList
}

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
		if file, err = a.openPatiently(); err != nil {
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

// writerPatience is how long a named pipe may lack a writer, unless --timeout says otherwise.
const writerPatience = 10 * time.Second

// openPatiently gives up on a named pipe that nobody opens for writing.
func (a *app) openPatiently() (*os.File, error) {
	limit := cmp.Or(a.timeout, writerPatience)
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
	info, err := a.work.podList.Stat()
	return err == nil && info.Mode().IsRegular()
}

// look takes the command's POD arguments.
func (a *app) look(ctx context.Context, args ...string) (view, error) {
	listedAt := time.Now()
	node, err := reconstruct.Scan(ctx, a.work.root, reconstruct.WithPodLogs(a.podLogs), reconstruct.WithProbeTimeout(a.probeTimeout))
	if err != nil {
		return view{}, a.explainScan(err)
	}
	if len(node.Unread) > 0 && os.Geteuid() > 0 {
		return view{}, fmt.Errorf("%s; run as root", node.Unread[0])
	}
	v := view{Node: node}
	v.Name = cmp.Or(a.work.nodeName, v.Name)
	if a.podsFile == "" && !a.hasAPIServer {
		return v, nil
	}
	if info, err := a.work.podList.Stat(); err == nil && info.Mode().IsRegular() && info.ModTime().Before(listedAt) {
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
	v.file, err = interruptibly(ctx, func() (podlist.List, error) {
		return podlist.Read(a.work.podList, func(uid string) bool { return here[uid] }, asked...)
	})
	if a.listIsLive() {
		// Nobody has limited this list to a namespace, even if all its pods are in one.
		v.file.Namespaces = nil
	}
	v.Name = cmp.Or(v.file.NodeName, v.Name)
	v.list = reconstruct.PodList{At: listedAt, Pods: map[types.UID]reconstruct.ListedPod{}, Namespaces: v.file.Namespaces, Partial: v.file.Partial != ""}
	for i, pod := range v.Pods {
		listed, has := v.file.Pods[string(pod.UID)]
		if listed.Name != "" {
			v.Pods[i].Namespace, v.Pods[i].Name, v.Pods[i].Hostname = listed.Namespace, listed.Name, ""
		}
		// The runtime keeps a deleted pod's sandbox, so its list does not show that a pod is alive.
		if has && !v.file.FromRuntime {
			v.list.Pods[pod.UID] = reconstruct.ListedPod(listed)
		}
	}
	return v, a.listError(err)
}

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

// interruptibly gives up on a read that waits for a pipe or a person.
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
