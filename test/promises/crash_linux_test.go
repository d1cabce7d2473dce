package promises_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// calls are the teardowns that a child process can be told to make.
var calls = map[string]func(path string) error{
	"TearDown": func(path string) error { return emptydir.TearDown(context.Background(), path) },
	"Cleanup":  func(path string) error { return mountutil.Cleanup(context.Background(), path, nil) },
	"unmap":    unmapFile,
}

func callRole(args []string, ready func()) error {
	ready()
	return calls[args[0]](args[1])
}

func TestTheNextCallFinishesWhatAKilledOneBegan(t *testing.T) {
	shortenSilences(t)
	for call, build := range map[string]func(node *scratchnode.Node, host string) string{
		"TearDown": func(node *scratchnode.Node, host string) string {
			dir := node.EmptyDir()
			for i := range 100 {
				node.Write("", dir, strconv.Itoa(i%10), strconv.Itoa(i))
			}
			node.RecursiveBind(host, dir, "1")
			node.Bind(host, dir, "2", "bind")
			node.HungFUSE(dir, "3", "hung")
			node.Tmpfs(node.Tmpfs(dir, "4"))
			node.Tmpfs(node.Tmpfs(dir), "inside")
			return dir
		},
		"Cleanup": func(node *scratchnode.Node, host string) string {
			path := node.MountPoint()
			node.Tmpfs(path, "covered")
			for range 6 {
				node.Propagate(unix.MS_PRIVATE, node.Tmpfs(path))
			}
			node.Propagate(unix.MS_PRIVATE|unix.MS_REC, node.RecursiveBind(host, path))
			return path
		},
		"unmap": func(node *scratchnode.Node, _ string) string {
			file := mapFile(node, node.Device(1))
			_, err := blocks.AttachFileDevice(file)
			node.Must(err)
			return file
		},
	} {
		t.Run(call, func(t *testing.T) {
			// The moments are spread over the time that a whole call takes, which changes with the machine's load. So the
			// estimate grows until a call ends before its kill, and is then that call's time.
			var whole time.Duration
			interrupted := 0
			for round := range 1 + rounds(15, 1000) {
				t.Run(strconv.Itoa(round), func(t *testing.T) {
					node := scratchnode.NewNode(t)
					host := node.HostDir("file")
					submount := node.Fill(node.Tmpfs(host, "submount"), "file")
					path := build(node, host)
					others := node.MountsOutside(path)

					child := node.Start("call", call, path)
					start, ended := time.Now(), make(chan struct{})
					if round == 0 {
						require.NoError(t, child.Wait())
						whole = time.Since(start)
						return
					}
					go func() {
						defer close(ended)
						_ = child.Wait() // as a rule it is killed
					}()
					select {
					case <-time.After(rand.N(whole)):
						whole += whole / 20
					case <-ended:
						whole = time.Since(start)
					}
					child.Stop()
					if node.Exists(path) {
						interrupted++
					}

					require.NoError(t, calls[call](path))
					node.RequireGone(path)
					node.RequireIntact(host, submount)
					require.Equal(t, others, node.MountsOutside(path))
					require.Empty(t, node.PodLoops())
				})
			}
			t.Logf("%d calls were killed before they had finished", interrupted)
		})
	}
}
