package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestAGracePeriodEndsOnlyForAMountThatWasBrokenAtEveryLook(t *testing.T) {
	const dir = "/var/lib/kubelet/pods/" + uid
	const volume = dir + "/volumes/kubernetes.io~csi/bucket/mount"
	type look = []reconstruct.Obstacle
	var (
		dead    = look{{Kind: reconstruct.DeadMount, Path: volume, Persistent: true, Failure: codes.Dead}}
		silent  = look{{Kind: reconstruct.HungMount, Path: volume, Persistent: true, Failure: codes.Silent}}
		failing = look{{Kind: reconstruct.DeadMount, Path: volume, Persistent: true, Failure: codes.Failing}}
		stacked = look{{Kind: reconstruct.StackedMount, Path: volume, Persistent: true}}
	)
	// The looks are a minute apart, and the period is two.
	for name, c := range map[string]struct {
		looks   []look
		expired bool
	}{
		"dead":                  {[]look{dead, dead, dead}, true},
		"silent, then dead":     {[]look{silent, silent, dead}, true},
		"not for long enough":   {[]look{dead, dead}, false},
		"it answered once":      {[]look{silent, silent, nil, silent, silent}, false},
		"it gave an error once": {[]look{silent, failing, silent}, false},
		"failing":               {[]look{failing, failing, failing}, false},
		"stacked":               {[]look{stacked, stacked, stacked}, false},
	} {
		var g grace
		pod, now := reconstruct.Pod{Path: dir}, time.Now()
		for _, pod.Obstacles = range c.looks {
			now = now.Add(time.Minute)
			g = g.after([]reconstruct.Pod{pod}, now)
		}
		require.Equal(t, c.expired, len(g.expired(pod, 2*time.Minute, now)) > 0, name)
		require.Empty(t, g.after(nil, now).expired(pod, 2*time.Minute, now), "%s, and its teardown is not due", name)
	}
}
