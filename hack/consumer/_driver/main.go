// A driver in miniature. hack/consumer/check.sh builds it before and after the switch of its import line.
package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/homedir"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
)

func main() {
	mounter := mount.NewSafeFormatAndMount(mount.NewFakeMounter(nil), exec.New())
	var _ mount.MounterForceUnmounter = new(mount.Mounter)
	exists, err := mount.PathExists("/")
	fmt.Println(exists, err, mount.IsCorruptedMnt(err), mounter.Mount("source", "/", "", nil), types.UID("uid"), homedir.HomeDir())
}
