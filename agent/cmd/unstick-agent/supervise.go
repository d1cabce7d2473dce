package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/kubelet/agentpod"
	"github.com/unstick/unstick/internal/kubelet/kubeletns"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

// workerVariable is set in the process that does the work. That has the container's credentials and root as these descriptors.
const (
	workerVariable                 = "UNSTICK_AGENT_WORKER"
	credentialsFD, containerRootFD = 3, 4
)

// errWorkerFailed stands for an error that the worker has logged.
var errWorkerFailed = errors.New("the worker has failed")

// start does the work in the kubelet's mount namespace. From any other it starts a worker there, and stays behind:
// kubectl exec joins the namespaces of the container's first process, and a kubelet in a container gets a new one at each start.
func start(ctx context.Context, o options) (err error) {
	if os.Getenv(workerVariable) != "" {
		return work(ctx, o, dialAsThePodDoes)
	}
	if !features.MayMount() {
		return errors.New("it lacks CAP_SYS_ADMIN; run it as root in a privileged container")
	}
	err = agentpod.Publish(agentpod.Settings{
		Root: o.Root, PodLogs: o.PodLogs, ProbeTimeout: o.ProbeTimeout, Node: o.node, Server: o.server, Credentials: o.credentials,
	})
	if err != nil {
		return err
	}
	if o.Root == "" {
		if o.Root, err = kubeletns.DefaultRoot(); err != nil {
			return err
		}
	}
	if o.Root, err = filepath.Abs(o.Root); err != nil {
		return err
	}
	owner, err := kubeletns.Find(o.Root)
	if err != nil {
		return err
	}
	if owner.IsOurs() {
		return work(ctx, o, nil)
	}
	for moved := true; moved && err == nil; {
		owner, moved, err = supervise(ctx, o, owner)
	}
	return err
}

// supervise runs one worker, until that ends or the kubelet has moved to another namespace.
func supervise(ctx context.Context, o options, owner kubeletns.Owner) (next kubeletns.Owner, moved bool, err error) {
	namespace := namespaceOf(owner)
	worker, ended, err := startWorker(o, owner)
	if err != nil {
		return owner, false, err
	}
	debug.FreeOSMemory() // the search has read whole mount tables, and this process will not allocate enough for a collection
	// A failure to signal means that the worker has ended, which is noticed below.
	defer context.AfterFunc(ctx, func() { _ = worker.Signal(syscall.SIGTERM) })()
	// A search costs as much as a small scan, so there is none while the kubelet lives, and otherwise its pauses grow.
	for pause, searched := time.Second, time.Now(); ; {
		select {
		case err := <-ended:
			if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == 2 {
				err = errWorkerFailed
			}
			return owner, false, err
		case <-time.After(time.Second):
		}
		if namespaceOf(owner) != namespace {
			pause = time.Second
		} else if layout.IsKubelet(podprocs.Status("/proc/" + strconv.Itoa(owner.PID))["Name"]) {
			continue
		}
		if time.Since(searched) < pause || ctx.Err() != nil {
			continue
		}
		pause, searched = min(2*pause, o.Interval), time.Now()
		if next, err = kubeletns.Find(o.Root); err != nil || next.IsOurs() || namespaceOf(next) == "" {
			continue // until a kubelet is back, the old namespace is the best there is
		}
		if owner = next; namespaceOf(owner) != namespace {
			slog.Info("Following the kubelet to another mount namespace")
			// As after any crash, all holds stay. A worker that is blocked in a hung mount may never end.
			_ = worker.Kill()
			select {
			case <-ended:
			case <-time.After(5 * time.Second):
			}
			return owner, true, nil
		}
	}
}

// namespaceOf returns "" if the owner has ended.
func namespaceOf(owner kubeletns.Owner) string {
	info, err := dirfd.StatTarget(cmp.Or(owner.Pin, "/proc/"+strconv.Itoa(owner.PID)+"/ns/mnt"))
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Identity)
}

func startWorker(o options, owner kubeletns.Owner) (*os.Process, <-chan error, error) {
	// Of a flag that is given twice, the last counts.
	args := append(slices.Clone(os.Args), "--root", owner.Root, "--credentials", dirfd.ProcPath(credentialsFD))
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: args, Env: append(os.Environ(), workerVariable+"=1"), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	for _, dir := range []string{o.credentials, "/"} {
		file, err := os.Open(dir)
		if err != nil {
			return nil, nil, fmt.Errorf("use the service account: %w", err)
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		// A Go program cannot move as a whole, so one thread does, and ends with the worker.
		runtime.LockOSThread()
		err := owner.Enter()
		if err == nil {
			err = cmd.Start()
		}
		if started <- err; err == nil {
			ended <- cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, nil, fmt.Errorf("run again in the kubelet's mount namespace (that needs a static build): %w", err)
	}
	return cmd.Process, ended, nil
}

// The main thread must not be the one that moves, since its namespace is the one that kubectl exec joins.
func init() { runtime.LockOSThread() }
