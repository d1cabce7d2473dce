package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/kubeletns"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

const enteredVariable = "UNSTICK_AGENT_ENTERED"

// enterNode returns only in the kubelet's mount namespace. A Go program cannot move as a whole, so from any other it
// moves one thread there, which runs the program anew. A descriptor keeps the container's credentials in reach.
func enterNode(o *options) (err error) {
	if os.Getenv(enteredVariable) != "" {
		return nil
	}
	if !features.MayMount() {
		return errors.New("it lacks CAP_SYS_ADMIN; run it as root in a privileged container")
	}
	if o.root == "" {
		if o.root, err = kubeletns.DefaultRoot(); err != nil {
			return err
		}
	}
	if o.root, err = filepath.Abs(o.root); err != nil {
		return err
	}
	owner, err := kubeletns.Find(o.root)
	if err != nil || owner.IsOurs() {
		return err
	}
	credentials, err := unix.Open(o.credentials, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("open the service account's directory %s: %w", o.credentials, err)
	}
	runtime.LockOSThread()
	if err := owner.Enter(); err != nil {
		return err
	}
	// Of a flag that is given twice, the last counts.
	args := append(os.Args, "--root", owner.Root, "--credentials", dirfd.ProcPath(credentials)) //nolint:gocritic // os.Args is not used again
	err = unix.Exec("/proc/self/exe", args, append(os.Environ(), enteredVariable+"=1"))
	return fmt.Errorf("run again in the kubelet's mount namespace (that needs a static build): %w", err)
}
