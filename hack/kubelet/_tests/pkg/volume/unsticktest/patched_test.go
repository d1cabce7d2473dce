//go:build unstick

package unsticktest

import (
	"github.com/unstick/unstick/mountutil"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

var (
	newMounter      = mountutil.New
	newSubpather    = unstick.NewSubpather
	newBlockHandler = unstick.NewBlockVolumePathHandler
	newHostUtil     = unstick.NewHostUtil
)

func init() { unstickio.Silence = silence }
