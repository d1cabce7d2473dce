//go:build !linux

package unstick

import (
	"k8s.io/kubernetes/pkg/volume/util/subpath"
	"k8s.io/kubernetes/pkg/volume/util/volumepathhandler"
	"k8s.io/mount-utils"
)

// NewSubpather returns the kubelet's own subPath code.
func NewSubpather(mounter mount.Interface) subpath.Interface {
	return subpath.New(mounter)
}

// NewBlockVolumePathHandler returns the kubelet's own block volume code.
func NewBlockVolumePathHandler() volumepathhandler.BlockVolumePathHandler {
	return volumepathhandler.NewBlockVolumePathHandler()
}
