package unstick

import (
	oursubpath "github.com/unstick/unstick/subpath"
	ourhandler "github.com/unstick/unstick/volumepathhandler"
	"k8s.io/kubernetes/pkg/volume/util/subpath"
	"k8s.io/kubernetes/pkg/volume/util/volumepathhandler"
	"k8s.io/mount-utils"
)

// NewSubpather returns the library's subPath code behind the kubelet's interface.
func NewSubpather(mounter mount.Interface) subpath.Interface {
	return subpather{oursubpath.New(mounter)}
}

type subpather struct{ oursubpath.Interface }

func (s subpather) PrepareSafeSubpath(path subpath.Subpath) (string, func(), error) {
	// A conversion, so that a field which Kubernetes adds fails the build instead of being dropped.
	return s.Interface.PrepareSafeSubpath(oursubpath.Subpath(path))
}

// CleanContainerSubPaths is optional in Kubernetes 1.38, which silently does without it.
func (s subpather) CleanContainerSubPaths(podDir, containerName string) error {
	return s.Interface.(oursubpath.ContainerSubPathCleaner).CleanContainerSubPaths(podDir, containerName)
}

// NewBlockVolumePathHandler returns the library's block volume code behind the kubelet's interface.
func NewBlockVolumePathHandler() volumepathhandler.BlockVolumePathHandler {
	return ourhandler.NewBlockVolumePathHandler()
}
