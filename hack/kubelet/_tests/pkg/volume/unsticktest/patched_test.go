//go:build unstick

package unsticktest

import (
	"github.com/unstick/unstick/mountutil"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

var (
	newMounter      = mountutil.New
	newSubpather    = unstick.NewSubpather
	newBlockHandler = unstick.NewBlockVolumePathHandler
)
