//go:build unstick

package unsticktest

import (
	shortwaits "github.com/unstick/unstick/hack/kubelet/_shortwaits"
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

func init() {
	unstickio.Silence = silence
	shortwaits.Use(silence, 2*silence)
}
