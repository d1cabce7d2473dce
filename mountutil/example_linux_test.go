package mountutil_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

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
