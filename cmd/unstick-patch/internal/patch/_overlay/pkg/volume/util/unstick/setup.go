package unstick

import (
	"errors"
	"fmt"

	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util"
	volumetypes "k8s.io/kubernetes/pkg/volume/util/types"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// SetUp sets up a pod's volume, and succeeds only when its files have their owners.
func SetUp(mounter volume.Mounter, args volume.MounterArgs) error {
	err := mounter.SetUp(args)
	if err == nil && args.FsGroup != nil {
		err = unstickio.AwaitOwners(mounter.GetPath())
	}
	return uncertain(err)
}

// ReachStaged fails if a hung mount is where a volume is to be staged, as after a restart of the kubelet.
// A driver that was called now would block too, and most then refuse all other calls for the volume.
func ReachStaged(path string) error { return uncertain(unstickio.ReachMount(path)) }

// uncertain turns the error of a step that got no answer into an uncertain one. Something is mounted there, so the volume
// manager must remember to tear it down.
func uncertain(err error) error {
	if errors.Is(err, unstickio.ErrNoAnswer) {
		return volumetypes.NewUncertainProgressError(err.Error())
	}
	return err
}

// ContainerPath returns a volume's path if it answers. The container runtime looks at it next, and the
// pod's worker would wait for the runtime.
func ContainerPath(mounter volume.Mounter) (string, error) {
	path, err := util.GetPath(mounter)
	if err != nil || !Enabled {
		return path, err
	}
	if err := unstickio.Reach(path); err != nil {
		return "", fmt.Errorf("the volume cannot be given to a container: %w", err)
	}
	return path, nil
}
