// Package hold_test pins what the node agent's hold relies on, and Kubernetes does not document.
package deletionhold_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/subpath"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

// versions gives all releases to make release-check. Each is a large download, so other runs take only the last two.
func versions() []string {
	all := []string{"v1.31.14", "v1.32.13", "v1.33.13", "v1.34.3", "v1.35.12", "v1.36.8", "v1.37.3", "v1.38.0-rc.0"}
	if os.Getenv("UNSTICK_TEST_ALL_RELEASES") != "" {
		return all
	}
	return all[len(all)-2:]
}

// held is a pod whose emptyDir has a subPath and a hold.
type held struct {
	deletionhold.Pods
	deletionhold.Volume
	dir, subPath string
}

func newHeld(t *testing.T, node *scratchnode.Node) held {
	dir := node.UniquePod()
	pods, err := deletionhold.Open(filepath.Dir(dir))
	require.NoError(t, err)
	t.Cleanup(pods.Close)
	h := held{Pods: pods, Volume: deletionhold.Volume{Pod: filepath.Base(dir), Name: "scratch"}, dir: dir}
	h.subPath = node.Bind(node.PodVolume(dir, "empty-dir", "scratch"), dir, "volume-subpaths/scratch/0-worker/0")
	require.NoError(t, pods.Place(h.Volume))
	require.False(t, pods.Look(h.Volume).Asked)
	return h
}

func TestAHoldStopsEachReleasesTeardown(t *testing.T) {
	for _, version := range versions() {
		t.Run(version, func(t *testing.T) {
			node, source := scratchnode.NewNode(t), release(t, version)
			requireCleaningComesFirst(t, source)
			program, h := buildClean(t, source), newHeld(t, node)
			clean := func() error { return exec.Command(program, h.dir, h.Name).Run() }

			inside := node.Tmpfs(h.subPath, "mount")
			require.Error(t, clean())
			require.True(t, h.Look(h.Volume).Asked, "also where a subPath is stuck")
			node.Run("umount", inside)

			for range 2 {
				require.Error(t, clean())
				require.True(t, h.Look(h.Volume).Asked)
				node.RequireGone(h.subPath)
			}

			require.NoError(t, h.Drop(h.Volume, nil))
			require.NoError(t, clean())
			require.NoDirExists(t, h.dir+"/volume-subpaths")

			for name, mount := range guardedMounts(node) {
				h = newHeld(t, node)
				node.Run("umount", h.subPath)
				host := node.HostDir("db.sqlite")
				mounts := mount(host, h.volumeDir())
				h.handOver(t)

				for _, point := range mounts {
					require.Error(t, clean(), "a guard stops the teardown while the volume has %s", name)
					node.RequireIntact(host)
					node.Run("umount", point)
				}
				require.NoError(t, clean(), name)
				node.RequireGone(h.dir + "/volume-subpaths")
			}

			for _, c := range []struct{ covers, podUnmounts int }{{1, 0}, {1, 1}, {3, 0}, {3, 1}, {3, 3}} {
				h = newHeld(t, node)
				node.Run("umount", h.subPath)
				host := node.HostDir("db.sqlite")
				cover := node.Tmpfs(h.volumeDir())
				for range c.covers {
					node.Propagate(unix.MS_PRIVATE, node.Bind(host, cover))
				}
				h.handOver(t)
				for range c.podUnmounts {
					node.Run("umount", cover)
				}

				// Where umount(8) does not say "not mounted", an attempt can end with an error after each unmount.
				for failures := 0; clean() != nil; failures++ {
					require.Less(t, failures, c.covers)
				}
				require.NoFileExists(t, cover+"/db.sqlite", "the kubelet goes on to delete the volume")
				node.RequireGone(h.dir + "/volume-subpaths")
				node.RequireIntact(host)
			}
		})
	}
}

// guardedMounts has ways to mount a host's directory in a volume. Each returns its mounts in the order in which they come off.
func guardedMounts(node *scratchnode.Node) map[string]func(host, volume string) []string {
	return map[string]func(host, volume string) []string{
		"a mount inside": func(host, volume string) []string { return []string{node.Bind(host, volume, "data")} },
		"a mount on top": func(host, volume string) []string { return []string{node.Bind(host, volume)} },
		"a file's mount": func(host, volume string) []string { return []string{node.BindFile(host+"/db.sqlite", volume, "db")} },
		"a hidden mount": func(host, volume string) []string {
			hidden := node.Bind(host, volume, "cover/data")
			return []string{node.Tmpfs(volume, "cover"), hidden}
		},
		"an unbindable mount": func(host, volume string) []string {
			mount := node.Bind(host, volume, "data")
			node.Propagate(unix.MS_UNBINDABLE, mount)
			return []string{mount}
		},
		"a mount in a private one": func(host, volume string) []string {
			outer := node.Tmpfs(volume, "private")
			node.Propagate(unix.MS_PRIVATE, outer)
			return []string{node.Bind(host, outer, "data"), outer}
		},
	}
}

func (h held) volumeDir() string { return h.dir + "/volumes/kubernetes.io~empty-dir/scratch" }

// handOver does it twice, as when the agent is installed and removed again.
func (h held) handOver(t *testing.T) {
	for range 2 {
		require.NoError(t, h.Place(h.Volume))
		require.NoError(t, h.HandOver(engine.Default().Mounts, h.Volume))
		require.False(t, h.Look(h.Volume).Held)
	}
}

// A kubelet in a container gets a new mount namespace at each start, from the host's.
func TestAGuardAlsoWorksInTheOtherNamespacesThatShareTheKubeletsRoot(t *testing.T) {
	node := scratchnode.NewNode(t)
	h := newHeld(t, node)
	mount := node.Bind(node.HostDir("db.sqlite"), h.volumeDir(), "data")
	host := exec.Command("sleep", "1h")
	host.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	require.NoError(t, host.Start())
	t.Cleanup(func() { _, _ = host.Process.Kill(), host.Wait() })
	unmountThere := func(path string) error {
		return exec.Command("nsenter", "--mount", "--target", strconv.Itoa(host.Process.Pid), "umount", path).Run()
	}
	guard := h.dir + "/volume-subpaths/scratch/unstick.guard/0"

	h.handOver(t)

	require.Error(t, unmountThere(guard))
	require.NoError(t, unmountThere(mount))
	require.NoError(t, unmountThere(guard))
	require.Empty(t, node.Mounts(filepath.Dir(guard)))
}

func TestAVolumeInMemoryIsItsOwnGuard(t *testing.T) {
	node := scratchnode.NewNode(t)
	h := newHeld(t, node)
	node.Bind(node.HostDir("db.sqlite"), node.Tmpfs(h.volumeDir()), "data")

	require.NoError(t, h.HandOver(engine.Default().Mounts, h.Volume))

	require.False(t, h.Look(h.Volume).Held)
	require.NoDirExists(t, h.dir+"/volume-subpaths/scratch/unstick.guard")
	require.ErrorIs(t, unix.Unmount(h.volumeDir(), 0), unix.EBUSY)
}

// eachGuard calls visit with a volume that has each kind of guard, for a bind of a host's directory.
func eachGuard(t *testing.T, visit func(t *testing.T, node *scratchnode.Node, h held)) {
	for name, point := range map[string]func(node *scratchnode.Node, volume string) string{
		"a bind": func(_ *scratchnode.Node, volume string) string { return volume + "/data" },
		"a link": func(node *scratchnode.Node, volume string) string { return node.Tmpfs(volume) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			h, host := newHeld(t, node), node.HostDir("db.sqlite")
			node.Bind(host, point(node, h.volumeDir()))
			h.handOver(t)

			visit(t, node, h)

			node.RequireIntact(host)
		})
	}
}

func TestAPatchedKubeletRemovesAGuard(t *testing.T) {
	eachGuard(t, func(t *testing.T, node *scratchnode.Node, h held) {
		require.NoError(t, subpath.New(mountutil.New("")).CleanSubPaths(h.dir, h.Name))

		node.RequireGone(h.dir + "/volume-subpaths")
	})
}

func TestAReleaseRemovesAGuardOnlyAfterTheMountsThatItIsFor(t *testing.T) {
	eachGuard(t, func(t *testing.T, node *scratchnode.Node, h held) {
		guards := func() []string {
			found, err := filepath.Glob(h.dir + "/volume-subpaths/scratch/unstick.guard/*")
			require.NoError(t, err)
			return found
		}
		release := func(leaveOut string) error {
			scanned, err := reconstruct.Scan(t.Context(), node.Root)
			require.NoError(t, err)
			plan, err := scanned.PlanRelease([]types.UID{types.UID(h.Pod)})
			require.NoError(t, err)
			plan.Steps = slices.DeleteFunc(plan.Steps, func(step reconstruct.Step) bool { return strings.Contains(step.Path, leaveOut) })
			return plan.Apply(t.Context())
		}

		require.ErrorContains(t, release(h.volumeDir()), "not tried")
		require.Len(t, guards(), 1)

		require.NoError(t, release("no step"))
		require.Empty(t, guards())
		require.Empty(t, node.Mounts(h.dir))
	})
}

func TestAGuardIsNoProblemWhileItsPodRuns(t *testing.T) {
	node := scratchnode.NewNode(t)
	h := newHeld(t, node)
	node.RunIn(h.dir)
	node.Bind(node.HostDir("db.sqlite"), h.volumeDir(), "data")
	h.handOver(t)

	scanned, err := reconstruct.Scan(t.Context(), node.Root)

	require.NoError(t, err)
	for _, finding := range scanned.Diagnose(nil).Findings {
		require.NotContains(t, finding.Path, "unstick.guard")
	}
}

func TestAPatchedKubeletRemovesAHold(t *testing.T) {
	h := newHeld(t, scratchnode.NewNode(t))

	require.NoError(t, subpath.New(mountutil.New("")).CleanSubPaths(h.dir, h.Name))

	require.NoDirExists(t, h.dir+"/volume-subpaths")
}

// release returns the files of a Kubernetes release, which the first run downloads.
func release(t *testing.T, version string) fs.FS {
	download := exec.Command("go", "mod", "download", "-json", "k8s.io/kubernetes@"+version)
	download.Dir, download.Env = t.TempDir(), append(os.Environ(), "GOTOOLCHAIN=local")
	// One that needs a newer Go is downloaded and then refused.
	output, refusal := download.Output()
	var info struct{ Zip string }
	require.NoError(t, json.Unmarshal(output, &info), "%v", refusal)
	archive, err := zip.OpenReader(info.Zip)
	require.NoError(t, err, "%s", output)
	t.Cleanup(func() { require.NoError(t, archive.Close()) })
	files, err := fs.Sub(archive, "k8s.io/kubernetes@"+version)
	require.NoError(t, err)
	return files
}

// buildClean compiles a release's subPath code with this module's dependencies.
func buildClean(t *testing.T, source fs.FS) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	args := []string{"build", "-o", dir + "/clean", dir + "/clean.go"}
	for _, name := range []string{"subpath.go", "subpath_linux.go"} {
		text, err := fs.ReadFile(source, "pkg/volume/util/subpath/"+name)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(dir+"/"+name, bytes.Replace(text, []byte("\npackage subpath\n"), []byte("\npackage main\n"), 1), 0o600))
		args = append(args, dir+"/"+name)
	}
	output, err := exec.Command("go", args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir + "/clean"
}

// requireCleaningComesFirst finds the statement that returns if CleanSubPaths fails, and the only TearDown after it.
func requireCleaningComesFirst(t *testing.T, source fs.FS) {
	text, err := fs.ReadFile(source, "pkg/volume/util/operationexecutor/operation_generator.go")
	require.NoError(t, err)
	file, err := parser.ParseFile(token.NewFileSet(), "", text, 0)
	require.NoError(t, err)
	calls := func(in ast.Node, method string) (found []token.Pos) {
		for node := range ast.Preorder(in) {
			if selector, ok := node.(*ast.SelectorExpr); ok && selector.Sel.Name == method {
				found = append(found, selector.Pos())
			}
		}
		return found
	}
	tearDowns := calls(file, "TearDown")
	require.Len(t, tearDowns, 1)
	require.True(t, slices.ContainsFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool {
		block, ok := node.(*ast.BlockStmt)
		return ok && block.End() > tearDowns[0] && slices.ContainsFunc(block.List, func(statement ast.Stmt) bool {
			check, ok := statement.(*ast.IfStmt)
			if !ok || check.Init == nil || len(calls(check.Init, "CleanSubPaths")) == 0 || check.End() > tearDowns[0] {
				return false
			}
			_, returns := check.Body.List[len(check.Body.List)-1].(*ast.ReturnStmt)
			return returns
		})
	}))
}
