package subpath_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
)

func Example() {
	pod, err := os.MkdirTemp("", "pod")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(pod) }()
	volume := filepath.Join(pod, "volumes", "kubernetes.io~empty-dir", "data")
	subpaths := subpath.New(mountutil.New(""))

	fmt.Println("make:", subpaths.SafeMakeDir("volumes/kubernetes.io~empty-dir/data/logs", pod, 0o755))

	// The pod replaces its subPath with a symlink out of the volume.
	if err := errors.Join(os.Remove(volume+"/logs"), os.Symlink(pod, volume+"/logs")); err != nil {
		fmt.Println(err)
	}
	_, _, err = subpaths.PrepareSafeSubpath(subpath.Subpath{
		Path: volume + "/logs", VolumePath: volume, VolumeName: "data", PodDir: pod, ContainerName: "app",
	})
	fmt.Println("refused:", err != nil)

	fmt.Println("clean:", subpaths.CleanSubPaths(pod, "data"))
	// Output:
	// make: <nil>
	// refused: true
	// clean: <nil>
}
