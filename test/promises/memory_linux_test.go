package promises_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// This matters without statmount, where the library goes by what it has last seen.
func TestAMountThatHasTakenARememberedIDIsNotTakenForTheOldOne(t *testing.T) {
	for name, remember := range map[string]func(node *scratchnode.Node, source, path string){
		"made here": func(node *scratchnode.Node, source, path string) {
			node.Must(mountutil.New("").Mount(source, path, "", []string{"bind"}))
		},
		"seen in the table": func(node *scratchnode.Node, source, path string) {
			_, err := mountutil.Probe(t.Context(), node.Bind(source, path))
			node.Must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			// The kernel hands out the lowest free ID. Other processes take IDs too, so this can need several tries.
			node.Eventually("the host's mount has propagated with the remembered ID", func() bool {
				source, path := node.HostDir("file"), node.MountPoint()
				first, second := node.Tmpfs(node.MountPoint()), node.Tmpfs(node.MountPoint())
				remember(node, node.HostDir(), path)
				remembered := node.Mounts(path)[0].ID
				for _, point := range []string{first, second, path} {
					node.Must(unix.Unmount(point, 0))
				}
				node.Bind(source, path)
				node.Fill(node.Tmpfs(source), "file")
				reused := node.Mounts(path)[1].ID == remembered

				require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

				node.RequireGone(path)
				node.RequireIntact(source)
				return reused
			})
		})
	}
}
