//go:build unstick

package unsticktest

import (
	"time"
	_ "unsafe" // for go:linkname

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

// The library offers its users no way to shorten its waits, and a test in this tree cannot import its internal packages.
//
//go:linkname shorten github.com/unstick/unstick/internal/sys/deadline.Shorten
func shorten(silence, lastMountSilence time.Duration)

func init() {
	unstickio.Silence = silence
	shorten(silence, 2*silence)
}
