//go:build !unstick

package unsticktest

import (
	"k8s.io/kubernetes/pkg/volume/util/hostutil"
	"k8s.io/kubernetes/pkg/volume/util/subpath"
	"k8s.io/kubernetes/pkg/volume/util/volumepathhandler"
	"k8s.io/mount-utils"
)

var (
	newMounter      = mount.New
	newSubpather    = subpath.New
	newBlockHandler = volumepathhandler.NewBlockVolumePathHandler
	newHostUtil     = hostutil.NewHostUtil
)
