package subpath_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestPrepareAgainReplacesAStaleHandleThatKeptItsInodeNumber(t *testing.T) {
	for _, grip := range []scratchnode.Grip{scratchnode.Nothing, scratchnode.Handle} {
		t.Run(string(grip), func(t *testing.T) {
			p := newPod(t)
			share := p.CachingFUSE(p.dir, "volumes", "kubernetes.io~nfs", "share")
			p.volume = share.Path
			target := p.prepare("dir")
			requireSameFile(t, share.Path+"/dir", target)
			p.Hold(scratchnode.Here, grip, target)
			share.Remake()
			_, err := os.ReadDir(target)
			require.ErrorIs(t, err, unix.ESTALE)

			p.prepare("dir")

			_, err = os.ReadDir(target)
			require.NoError(t, err)
			p.RequireMounted(1, target)
		})
	}
}
