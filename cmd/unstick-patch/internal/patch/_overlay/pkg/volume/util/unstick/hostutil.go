package unstick

import (
	"os"

	"k8s.io/kubernetes/pkg/volume/util/hostutil"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// NewHostUtil returns the kubelet's HostUtils, with a time limit on each call that can block in a volume.
func NewHostUtil() hostutil.HostUtils {
	if !Enabled {
		return hostutil.NewHostUtil()
	}
	return hostUtil{hostutil.NewHostUtil()}
}

type hostUtil struct{ hostutil.HostUtils }

func ask[T any](verb, path string, question func(string) (T, error)) (T, error) {
	return unstickio.Await(verb, path, func() (T, error) { return question(path) })
}

func (h hostUtil) PathExists(path string) (bool, error) {
	return ask("stat", path, h.HostUtils.PathExists)
}

func (h hostUtil) GetFileType(path string) (hostutil.FileType, error) {
	return ask("stat", path, h.HostUtils.GetFileType)
}

func (h hostUtil) GetMode(path string) (os.FileMode, error) {
	return ask("stat", path, h.HostUtils.GetMode)
}

func (h hostUtil) PathIsDevice(path string) (bool, error) {
	return ask("stat", path, h.HostUtils.PathIsDevice)
}

func (h hostUtil) DeviceOpened(path string) (bool, error) {
	return ask("open", path, h.HostUtils.DeviceOpened)
}

func (h hostUtil) EvalHostSymlinks(path string) (string, error) {
	return ask("resolve", path, h.HostUtils.EvalHostSymlinks)
}

func (h hostUtil) GetOwner(path string) (uid, gid int64, err error) {
	ids, err := unstickio.Await("find the owner of", path, func() (ids [2]int64, err error) {
		ids[0], ids[1], err = h.HostUtils.GetOwner(path)
		return ids, err
	})
	if err != nil {
		return -1, -1, err
	}
	return ids[0], ids[1], nil
}
