package daemons

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"path/filepath"
	"syscall"
	"time"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// A library is what a driver unmounts with.
type library string

const (
	upstream library = "upstream"
	unstick  library = "unstick"
)

// Request is the argument of each of a driver's calls.
type Request struct {
	Path string
	// Source is what to bind on Path.
	Source string
	// Force, unless it is 0, is the timeout after which to force. Limit is the deadline of a call that takes a context.
	Force, Limit time.Duration
}

// Service runs in the driver's container. Its methods have the form that net/rpc asks for.
type Service struct {
	mounter          mount.MounterForceUnmounter
	cleanup          func(string, mount.Interface, bool) error
	cleanupWithForce func(string, mount.MounterForceUnmounter, bool, time.Duration) error
}

func playDriver(args []string, ready func()) error {
	newMounter, service := mount.NewWithoutSystemd, &Service{cleanup: mount.CleanupMountPoint, cleanupWithForce: mount.CleanupMountWithForce}
	if library(args[0]) == unstick {
		newMounter, service = mountutil.NewWithoutSystemd, &Service{cleanup: mountutil.CleanupMountPoint, cleanupWithForce: mountutil.CleanupMountWithForce}
	}
	var canForce bool
	if service.mounter, canForce = newMounter("").(mount.MounterForceUnmounter); !canForce {
		return errors.New("the mounter cannot force")
	}
	listener, err := net.Listen("unix", args[1])
	if err := errors.Join(err, rpc.Register(service)); err != nil {
		return err
	}
	ready()
	rpc.Accept(listener)
	return nil
}

// Release is NodeUnpublishVolume and NodeUnstageVolume.
func (s *Service) Release(r Request, _ *bool) error {
	if r.Force > 0 {
		return s.cleanupWithForce(r.Path, s.mounter, true, r.Force)
	}
	return s.cleanup(r.Path, s.mounter, true)
}

// The other calls are unstick's alone.

func (s *Service) Publish(r Request, _ *bool) error {
	return mountutil.EnsureMounted(context.Background(), s.mounter, mountutil.Spec{Source: r.Source, Target: r.Path, Options: []string{"bind"}})
}

func (s *Service) Stats(r Request, _ *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), r.Limit)
	defer cancel()
	_, err := mountutil.Stats(ctx, r.Path)
	return err
}

func (s *Service) Cleanup(r Request, pending *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), r.Limit)
	defer cancel()
	err := mountutil.Cleanup(ctx, r.Path, s.mounter)
	if *pending = errors.Is(err, mountutil.ErrPending); *pending {
		return nil
	}
	return err
}

func (s *Service) Abort(r Request, _ *bool) error {
	return mountutil.Abort(context.Background(), r.Path)
}

// driver is the test's end of a driver that has a mount namespace and a PID namespace of its own.
type driver struct {
	*scratchnode.Process
	client *rpc.Client
}

func (v *volume) startDriver(with library) driver {
	socket := filepath.Join(v.Base, fmt.Sprint(time.Now().UnixNano(), ".sock"))
	container := v.StartContainer("driver", string(with), socket)
	client, err := rpc.Dial("unix", socket)
	v.Must(err)
	// This runs before the container is waited for, which cannot end while a stalled daemon has one of its requests.
	v.t.Cleanup(func() {
		_ = client.Close() // the driver may have been killed
		if v.t.Failed() {
			v.server.signal(syscall.SIGKILL)
			v.daemon.signal(syscall.SIGKILL)
		}
	})
	return driver{container, client}
}

func (d driver) call(method string, r Request) (answer bool, err error) {
	err = d.client.Call("Service."+method, r, &answer)
	return answer, err
}

// isDriversAnswer tells an error that the driver returned from the loss of the driver.
func isDriversAnswer(err error) bool { return errors.As(err, new(rpc.ServerError)) }
