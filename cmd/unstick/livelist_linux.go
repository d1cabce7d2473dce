package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
)

// fetchTimeout is how long the API server has to send the list, unless --timeout is shorter.
const fetchTimeout = 10 * time.Second

// openLiveList runs before the kubelet's namespace is entered, where the token is in sight and names resolve as in the pod.
// No list is ever kept for a later run. Without one, a command that can do without goes on as it would outside the pod.
func (a *app) openLiveList() (*os.File, error) {
	list, err := a.fetchLiveList()
	switch {
	case err == nil:
		return list, nil
	case a.needsList:
		return nil, fmt.Errorf("no list of pods: %w; try again, or give --pods - the output of: %s", err, podlist.Command)
	}
	a.hasAPIServer = false
	printLine(os.Stderr, "unstick: going on without a list of pods, so no pod is known to be deleted or gone: %s", err.Error())
	return nil, nil
}

// fetchLiveList returns a file in memory, since the container's are read-only. Like any list, it has its time as its
// modification time, and that is from before the request: a pod that is made meanwhile may be missing.
func (a *app) fetchLiveList() (*os.File, error) {
	if a.agentErr != nil {
		return nil, a.agentErr
	}
	limit := fetchTimeout
	if a.timeout > 0 {
		limit = min(limit, a.timeout)
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), limit, fmt.Errorf("no answer within %v", limit))
	defer cancel()
	fd, err := unix.MemfdCreate("pods", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	list, askedAt := os.NewFile(uintptr(fd), "pods"), unix.NsecToTimeval(time.Now().UnixNano())
	if err = podlist.Fetch(ctx, a.agent, list); err == nil {
		_, err = list.Seek(0, 0)
		err = errors.Join(err, unix.Futimes(fd, []unix.Timeval{askedAt, askedAt}))
	}
	if err != nil {
		list.Close()
		return nil, err
	}
	return list, nil
}
