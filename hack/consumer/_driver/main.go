// A driver in miniature. hack/consumer/check.sh builds it before and after the switch of its import line.
package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/homedir"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
)

// These are the ways in which drivers hold a SafeFormatAndMount.
type (
	byPointer struct{ *mount.SafeFormatAndMount }
	byValue   struct{ mount.SafeFormatAndMount }
	formatter interface {
		mount.Interface
		FormatAndMount(source, target, fstype string, options []string) error
		GetDiskFormat(disk string) (string, error)
	}
)

var _, _ formatter = byPointer{}, new(byValue)

func main() {
	var literal mount.Interface = &mount.SafeFormatAndMount{Interface: mount.NewFakeMounter(nil), Exec: exec.New()}
	_ = mount.NewResizeFs(literal.(*mount.SafeFormatAndMount).Exec)
	mounter := mount.NewSafeFormatAndMount(mount.NewFakeMounter(nil), exec.New(), []mount.Option{mount.WithMaxConcurrentFormat(1, 0)}...)
	var _ mount.MounterForceUnmounter = new(mount.Mounter)
	exists, err := mount.PathExists("/")
	fmt.Println(exists, err, mount.IsCorruptedMnt(err), mounter.Mount("source", "/", "", nil), types.UID("uid"), homedir.HomeDir())
}
