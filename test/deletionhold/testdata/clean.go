// Clean calls one Kubernetes release's CleanSubPaths. The test puts it beside that release's code.
package main

import (
	"log"
	"os"

	mount "k8s.io/mount-utils"
)

func main() {
	if err := doCleanSubPaths(mount.NewWithoutSystemd(""), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
