package mountutil_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"k8s.io/utils/exec"

	"github.com/unstick/unstick/mountutil"
)

func ExampleCleanup() {
	// A container has written to the mount point while the volume was not mounted.
	target, err := os.MkdirTemp("", "mount")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(target) }()
	if err := os.WriteFile(filepath.Join(target, "orders.db"), []byte("data"), 0o600); err != nil {
		fmt.Println(err)
	}

	var busy *mountutil.BusyError
	switch err := mountutil.Cleanup(context.Background(), target, mountutil.New("")); {
	case err == nil:
		fmt.Println("gone")
	case errors.As(err, &busy):
		fmt.Println("still in use by", busy.Holders)
	case errors.Is(err, mountutil.ErrPending):
		fmt.Println("still flushing")
	case errors.Is(err, mountutil.ErrNotEmpty):
		fmt.Println("nothing is mounted, and the files were kept")
	default:
		fmt.Println(err)
	}
	// Output: nothing is mounted, and the files were kept
}

func ExampleProbe() {
	health, err := mountutil.Probe(context.Background(), "/proc")
	fmt.Println(health, err)
	// Output: healthy <nil>
}

// scratchDir stands in for a pod's directory.
func scratchDir() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "pod")
	if err != nil {
		log.Fatal(err)
	}
	return dir, func() { _ = os.Remove(dir) }
}

func ExampleStats() {
	usage, err := mountutil.Stats(context.Background(), "/proc")
	if err != nil {
		log.Fatal(err)
	}
	// These are the two fields of a CSI VolumeCondition.
	fmt.Printf("abnormal: %t, message: %q\n", usage.Cause != "", usage.Cause)
	// Output: abnormal: false, message: ""
}

func ExampleEnsureMounted() {
	pod, remove := scratchDir()
	defer remove()
	ctx := context.Background()
	mounter := mountutil.NewFakeMounter(nil) // a driver passes mountutil.New("")
	spec := mountutil.Spec{Source: "nas:/export", Target: filepath.Join(pod, "mount"), FSType: "nfs", Options: []string{"ro"}}

	// The kubelet repeats its calls.
	for range 2 {
		switch err := mountutil.EnsureMounted(ctx, mounter, spec); {
		case errors.Is(err, mountutil.ErrMismatch):
			fmt.Println("ALREADY_EXISTS:", err)
		case err != nil:
			fmt.Println("INTERNAL:", err)
		}
	}
	fmt.Println("mounts:", len(mounter.MountPoints))
	fmt.Println("cleanup:", mountutil.Cleanup(ctx, spec.Target, mounter))
	// Output:
	// mounts: 1
	// cleanup: <nil>
}

func ExampleMountContext() {
	target, remove := scratchDir()
	defer remove()
	mounter := mountutil.NewFakeMounter(nil) // a driver passes mountutil.New("")
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	err := mountutil.MountContext(ctx, mounter, mountutil.Spec{
		Source: "//nas/share", Target: target, FSType: "cifs", SensitiveOptions: []string{"password=hunter2"},
	})

	if errors.Is(err, context.DeadlineExceeded) {
		fmt.Println("the server is slow; if the mount lands, it is undone")
	}
	fmt.Println(mounter.MountPoints[0].Device, err)
	// Output: //nas/share <nil>
}

func ExampleAbort() {
	staging, remove := scratchDir()
	defer remove()
	ctx := context.Background()

	// An abort hits every pod that shares the connection, so it is only for a server that has stopped answering.
	usage, err := mountutil.Stats(ctx, staging)
	if usage.Health == mountutil.Hung {
		err = mountutil.Abort(ctx, staging)
	}
	fmt.Println(usage.Health, err)
	// Output: not mounted <nil>
}

func ExampleSafeFormatAndMount() {
	mounter := mountutil.NewSafeFormatAndMount(mountutil.New(""), exec.New())

	// To upstream, a disk that cannot be read has no format, and FormatAndMount runs mkfs on it.
	_, err := mounter.GetDiskFormat("/dev/disk/by-id/not-attached")

	fmt.Println(errors.Is(err, mountutil.ErrNotBlank))
	// Output: true
}
