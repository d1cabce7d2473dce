package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/cmd/unstick/internal/worker"
	"github.com/unstick/unstick/internal/kubelet/kubeletns"
	"github.com/unstick/unstick/internal/sys/engine"
)

// inputFormat passes a workerInput and the agent's settings to the worker. Unlike JSON, it keeps a path's bytes.
const inputFormat = "%q %q %q %q %q %d %t"

// serveAsWorker returns only in the process that the user started.
func serveAsWorker() {
	worker.Serve(func(ctx context.Context, message string, podList *os.File) int {
		input := &workerInput{podList: podList}
		a := &app{input: input}
		_, err := fmt.Sscanf(message, inputFormat, &input.root, &input.usersRoot, &input.dir, &input.nodeName, &a.agent.PodLogs, &a.agent.ProbeTimeout, &a.hasAPIServer)
		if err != nil {
			printLine(os.Stderr, "unstick: this process was started as a worker, and given no work: %s", err.Error())
			return exitFailed
		}
		engine.Default().Health.TakeTurns()
		return a.execute(ctx)
	})
}

// startWorker runs the worker to its end. It opens the list first, since the user's paths mean other files in the kubelet's namespace.
func (a *app) startWorker() (err error) {
	if a.root = cmp.Or(a.root, a.agent.Root); a.root == "" {
		if a.root, err = kubeletns.DefaultRoot(); err != nil {
			return err
		}
	}
	root, err := filepath.Abs(a.root)
	if err != nil {
		return err
	}
	var job worker.Job
	began := time.Now()
	openList := a.openPodList
	if a.listIsLive() {
		openList = a.openLiveList
	}
	if job.File, err = openList(); err != nil {
		return err
	}
	if a.timeout > 0 {
		job.Limit = max(a.timeout-time.Since(began).Truncate(time.Second), time.Second)
	}
	switch {
	case isTerminal(os.Stdin):
		job.Stdin = os.Stdin
	case a.podsFile == "-" && isTerminal(os.Stderr):
		job.Stdin, _ = os.Open("/dev/tty") // without it, there is nobody to ask
	}
	owner, err := kubeletns.Find(root)
	if err != nil {
		return err
	}
	dir, _ := os.Getwd() // without it, a relative path matches no pod, and all else works
	job.Enter = owner.Enter
	job.Message = fmt.Sprintf(inputFormat, owner.Root, root, dir, cmp.Or(a.agent.Node, owner.NodeName), a.agent.PodLogs, a.agent.ProbeTimeout, a.hasAPIServer)
	a.exitCode, err = worker.Run(job)
	return err
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
