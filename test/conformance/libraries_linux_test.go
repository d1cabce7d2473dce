package conformance_test

import (
	"sync"
	"time"

	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/kubelets"
)

// library is one side of the comparison, with the functions that it does not share with the other.
type library struct {
	kubelets.Kubelet
	PathExists             func(string) (bool, error)
	IsNotMountPoint        func(mount.Interface, string) (bool, error)
	GetDeviceNameFromMount func(mount.Interface, string) (string, int, error)
	CleanupMountWithForce  func(string, mount.MounterForceUnmounter, bool, time.Duration) error
	ListProcMounts         func(string) ([]mount.MountPoint, error)
	ParseMountInfo         func(string) ([]mount.MountInfo, error)
	SearchMountPoints      func(string, string) ([]string, error)
	NewSafeFormatAndMount  func(mount.Interface, exec.Interface) formatter
}

type formatter interface {
	FormatAndMount(source, target, fstype string, options []string) error
}

func (l library) forcer() mount.MounterForceUnmounter { return l.Mounter.(mount.MounterForceUnmounter) }

var stock = sync.OnceValue(func() library {
	return library{
		kubelets.Stock(), mount.PathExists, mount.IsNotMountPoint, mount.GetDeviceNameFromMount, //nolint:staticcheck // drivers call it
		mount.CleanupMountWithForce, mount.ListProcMounts, mount.ParseMountInfo, mount.SearchMountPoints,
		func(m mount.Interface, e exec.Interface) formatter { return mount.NewSafeFormatAndMount(m, e) },
	}
})

var ours = library{
	kubelets.Unstick(), mountutil.PathExists, mountutil.IsNotMountPoint, mountutil.GetDeviceNameFromMount, //nolint:staticcheck // drivers call it
	mountutil.CleanupMountWithForce, mountutil.ListProcMounts, mountutil.ParseMountInfo, mountutil.SearchMountPoints,
	func(m mount.Interface, e exec.Interface) formatter { return mountutil.NewSafeFormatAndMount(m, e) },
}
