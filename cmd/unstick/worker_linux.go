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

// noteFormat passes an assignment to the worker. Unlike JSON, it keeps a path's bytes.
const noteFormat = "%q %q %q %q %q %d %t"

func serveAsWorker() {
	worker.Serve(func(ctx context.Context, note string, podList *os.File) int {
		work := &assignment{podList: podList}
		a := &app{work: work}
		_, err := fmt.Sscanf(note, noteFormat, &work.root, &work.usersRoot, &work.dir, &work.nodeName, &a.agent.PodLogs, &a.agent.ProbeTimeout, &a.hasAPIServer)
		if err != nil {
			say(os.Stderr, "unstick: this process was started as a worker, and given no work: %s", err.Error())
			return exitFailed
		}
		engine.Default().Health.TakeTurns()
		return a.execute(ctx)
	})
}

// startWorker opens the user's files here, where their paths mean what the user meant.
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
	if job.Input, err = openList(); err != nil {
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
	dir, _ := os.Getwd() // without it, only a relative path names nothing
	job.Enter = owner.Enter
	job.Note = fmt.Sprintf(noteFormat, owner.Root, root, dir, cmp.Or(a.agent.Node, owner.NodeName), a.agent.PodLogs, a.agent.ProbeTimeout, a.hasAPIServer)
	a.code, err = worker.Run(job)
	return err
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
