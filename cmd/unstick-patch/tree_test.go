package main

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// releaseList has one release of each supported line, oldest first. make release reads it too.
//
//go:embed releases.txt
var releaseList string

var (
	releases = strings.Fields(releaseList)
	newest   = releases[len(releases)-1]
)

// allReleases is set by make release-check. Each release is a large download, so other runs take only the last two.
var allReleases = os.Getenv("UNSTICK_TEST_ALL_RELEASES") != ""

func versions() []string {
	if allReleases {
		return releases
	}
	return releases[len(releases)-2:]
}

// module returns the files of a Kubernetes release, which the first run downloads.
func module(t *testing.T, version string) fs.FS {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the Kubernetes Go module")
	}
	download := exec.Command("go", "mod", "download", "-json", "k8s.io/kubernetes@"+version)
	download.Dir = t.TempDir()
	// A release that needs a newer Go is downloaded and then refused. Reading its source needs no such Go.
	download.Env = append(os.Environ(), "GOTOOLCHAIN=local")
	output, refusal := download.Output()
	var info struct{ Zip, Sum string }
	require.NoError(t, json.Unmarshal(output, &info), "%v", refusal)
	require.NotEmpty(t, info.Sum, "%s", output)
	archive, err := zip.OpenReader(info.Zip)
	require.NoError(t, err, "%s", output)
	t.Cleanup(func() { require.NoError(t, archive.Close()) })
	files, err := fs.Sub(archive, "k8s.io/kubernetes@"+version)
	require.NoError(t, err)
	return files
}

// tree is a writable copy of the parts of Kubernetes that the patch reads.
type tree struct {
	*testing.T
	dir string
}

func newTree(t *testing.T, version string) tree {
	t.Helper()
	source := module(t, version)
	k := tree{t, filepath.Join(t.TempDir(), "k8s tree")}
	for _, pattern := range []string{
		"go.mod", "cmd/kubelet/app/*.go", "pkg/kubelet/*.go", "pkg/kubelet/volumemanager/*.go", "pkg/kubelet/volumemanager/*/*.go",
		"pkg/kubelet/server/stats/*.go", "pkg/volume/*.go", "pkg/volume/*/*.go", "pkg/volume/*/*/*.go", "pkg/volume/*/*/*/*.go",
	} {
		names, err := fs.Glob(source, pattern)
		require.NoError(t, err)
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") {
				content, err := fs.ReadFile(source, name)
				require.NoError(t, err)
				k.write(name, string(content))
			}
		}
	}
	return k
}

func (k tree) path(name string) string { return filepath.Join(k.dir, filepath.FromSlash(name)) }

func (k tree) write(name, content string) {
	require.NoError(k, os.MkdirAll(filepath.Dir(k.path(name)), 0o755))
	require.NoError(k, os.WriteFile(k.path(name), []byte(content), 0o644))
}

func (k tree) read(name string) string {
	content, err := os.ReadFile(k.path(name))
	require.NoError(k, err)
	return string(content)
}

func (k tree) replace(name, old, with string) {
	k.Helper()
	require.Contains(k, k.read(name), old)
	k.write(name, strings.ReplaceAll(k.read(name), old, with))
}

// snapshot maps each file to its content, and each directory, with a final slash, to nothing.
func (k tree) snapshot() map[string]string {
	files := map[string]string{}
	require.NoError(k, fs.WalkDir(os.DirFS(k.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			files[name+"/"] = ""
		} else if err == nil {
			files[name] = k.read(name)
		}
		return err
	}))
	return files
}

// changedSince names what differs from a snapshot, which is easier to read than the contents.
func (k tree) changedSince(before map[string]string) []string {
	var names []string
	after := k.snapshot()
	for name, content := range after {
		if old, ok := before[name]; !ok || old != content {
			names = append(names, name)
		}
	}
	for name := range before {
		if _, ok := after[name]; !ok {
			names = append(names, name)
		}
	}
	return names
}

type result struct {
	status         int
	stdout, stderr string
}

func unstickPatch(args ...string) result {
	var stdout, stderr bytes.Buffer
	status := run(args, &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

func (k tree) patch(wantStatus int, flags ...string) result {
	k.Helper()
	got := unstickPatch(append(flags, k.dir)...)
	require.Equal(k, wantStatus, got.status, got.stderr)
	return got
}
