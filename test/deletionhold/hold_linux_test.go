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
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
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
	dir := node.Pod()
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

			for _, where := range []string{"data", "."} {
				h = newHeld(t, node)
				node.Run("umount", h.subPath)
				host := node.HostDir("db.sqlite")
				mount := node.Bind(host, h.volumeDir(), where)
				require.NoError(t, h.HandOver(engine.Default().Mounts, h.Volume))
				require.False(t, h.Look(h.Volume).Held)

				require.Error(t, clean(), "a guard stops the teardown while the volume has a mount")
				node.RequireMounted(1, mount)
				node.RequireIntact(host)

				node.Run("umount", mount)
				require.NoError(t, clean())
				node.RequireGone(h.dir + "/volume-subpaths")
			}
		})
	}
}

func (h held) volumeDir() string { return h.dir + "/volumes/kubernetes.io~empty-dir/scratch" }

func TestAHoldStaysWhereNoGuardWouldWork(t *testing.T) {
	node := scratchnode.NewNode(t)
	for name, mount := range map[string]func(volume string){
		"an unbindable mount": func(volume string) {
			node.Propagate(unix.MS_UNBINDABLE, node.Bind(node.HostDir("db.sqlite"), volume, "data"))
		},
		"a mount over a volume's tmpfs": func(volume string) { node.Bind(node.HostDir("db.sqlite"), node.Tmpfs(volume)) },
	} {
		h := newHeld(t, node)
		mount(h.volumeDir())

		require.Error(t, h.HandOver(engine.Default().Mounts, h.Volume), name)

		require.True(t, h.Look(h.Volume).Held, name)
	}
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

func TestAPatchedKubeletRemovesAGuard(t *testing.T) {
	node := scratchnode.NewNode(t)
	h, host := newHeld(t, node), node.HostDir("db.sqlite")
	node.Bind(host, h.volumeDir(), "data")
	require.NoError(t, h.HandOver(engine.Default().Mounts, h.Volume))

	require.NoError(t, subpath.New(mountutil.New("")).CleanSubPaths(h.dir, h.Name))

	node.RequireGone(h.dir + "/volume-subpaths")
	node.RequireIntact(host)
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
