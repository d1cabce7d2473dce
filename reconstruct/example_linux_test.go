package reconstruct_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/reconstruct"
)

// A node after a reboot, with the directory of a pod that was deleted meanwhile.
func Example() {
	const uid = "7d1f3c52-0b1e-4a57-9d3e-5f6a7b8c9d0e"
	root, err := os.MkdirTemp("", "kubelet")
	check(err)
	defer func() { check(os.RemoveAll(root)) }()
	for _, volume := range []string{"kubernetes.io~empty-dir/cache", "kubernetes.io~nfs/share"} {
		check(os.MkdirAll(filepath.Join(root, "pods", uid, "volumes", volume), 0o750))
	}

	ctx := context.Background()
	node, err := reconstruct.Scan(ctx, root, reconstruct.OnlyPods(uid))
	check(err)
	for _, volume := range node.Pods[0].Volumes {
		fmt.Printf("%s is %s %q\n", volume.Name, volume.State, volume.Reason)
	}

	plan := node.PlanRemoval([]types.UID{uid})
	for _, step := range plan.Steps {
		fmt.Println(step.Action, strings.Replace(step.Path, node.Pods[0].Path, "POD", 1))
	}
	fmt.Println(plan.Apply(ctx), len(plan.Kept))
	// Output:
	// cache is plain ""
	// share is uncertain "nothing is mounted there"
	// delete POD/volumes/kubernetes.io~empty-dir/cache
	// remove POD/volumes/kubernetes.io~nfs/share
	// delete POD
	// <nil> 0
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
