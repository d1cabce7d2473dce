package main

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubeletns"
	"github.com/unstick/unstick/internal/worker"
)

func serveAsWorker() {
	worker.Serve(func(ctx context.Context, root string, podList *os.File) int {
		return (&app{work: &assignment{root: root, podList: podList}}).execute(ctx)
	})
}

// startWorker opens the user's files here, where their paths mean what the user meant.
func (a *app) startWorker() error {
	root, err := filepath.Abs(a.root)
	if err != nil {
		return err
	}
	job := worker.Job{Limit: a.timeout}
	if job.Input, err = a.openPodList(); err != nil {
		return err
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
	job.Enter, job.Note = owner.Enter, owner.Root
	a.code, err = worker.Run(job)
	return err
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
