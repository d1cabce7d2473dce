// Package subpath prepares and cleans up the bind mounts behind a container's subPath volume mounts.
//
// It has the API and the on-disk layout of k8s.io/kubernetes/pkg/volume/util/subpath,
// so each cleans up what the other prepared:
//
//	POD_DIR/volume-subpaths/VOLUME/CONTAINER/INDEX
package subpath

import (
	"os"

	"github.com/unstick/unstick/mountutil"
)

// Interface is what the kubelet needs for subPaths.
type Interface interface {
	// CleanSubPaths removes all subPath mounts of one volume of a pod, whether stacked, hidden, dead or hung,
	// and their directories. It deletes nothing of the volume.
	CleanSubPaths(podDir string, volumeName string) error

	// PrepareSafeSubpath binds the subPath to a place that the pod cannot change, and returns that place.
	// It refuses a subPath that leads out of its volume, also through a symlink that appears meanwhile.
	// A second call leaves one mount, of what is at the subPath then. cleanupAction is always nil.
	//
	// It fails, with an error that wraps context.DeadlineExceeded, when the volume has answered nothing
	// for 20 s, or after two minutes in all.
	PrepareSafeSubpath(subPath Subpath) (newHostPath string, cleanupAction func(), err error)

	// SafeMakeDir makes the directory subdir, and its parents, with exactly the mode perm.
	// It creates nothing outside base, whatever symlinks it meets. It waits as long as PrepareSafeSubpath does.
	SafeMakeDir(subdir string, base string, perm os.FileMode) error
}

// ContainerSubPathCleaner is what Kubernetes 1.38 also asks for. What New returns implements it.
type ContainerSubPathCleaner interface {
	// CleanContainerSubPaths removes the subPath mounts of one container, which must have stopped, and no other's.
	// As upstream does, it leaves those of a volume whose name has slashes to CleanSubPaths.
	CleanContainerSubPaths(podDir string, containerName string) error
}

var _ ContainerSubPathCleaner = (*subpather)(nil)

// Subpath is one subPath of one container.
type Subpath struct {
	// VolumeMountIndex is the position among the container's volume mounts.
	VolumeMountIndex int
	// Path is the subPath's full path on the host.
	Path string
	// VolumeName is the name of the volume's spec. With slashes, as a migrated inline disk has, it makes several directories.
	VolumeName string
	// VolumePath is the volume's full path on the host.
	VolumePath string
	// PodDir is the pod's directory, which ends in its UID.
	PodDir string
	// ContainerName is the container's name.
	ContainerName string
}

type subpather struct {
	mounter mountutil.Interface
}

// New returns an Interface that mounts and unmounts through mounter. With nil it uses mountutil's.
func New(mounter mountutil.Interface) Interface {
	if mounter == nil {
		mounter = mountutil.New("")
	}
	return &subpather{mounter: mounter}
}
