// Command image packs the agent and the unstick command into an OCI archive, with one image for each architecture.
// The same files give the same archive, byte for byte.
//
//	image NAME:TAG ARCHIVE LICENSE ARCHITECTURE=DIRECTORY...
//
// Each directory has the static programs unstick-agent and unstick.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	agentPath   = "unstick-agent"
	commandPath = "usr/local/bin/unstick"
	// The programs keep this in the kubelet's mount namespace, so it has the node's usual directories too.
	searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: image NAME:TAG ARCHIVE LICENSE ARCHITECTURE=DIRECTORY...")
	}
	if err := pack(os.Args[1], os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		log.Fatalf("image: %v", err)
	}
}

func pack(name, archive, license string, builds []string) (err error) {
	tag := name[strings.LastIndex(name, ":")+1:]
	if tag == name || tag == "" || strings.Contains(tag, "/") {
		return fmt.Errorf("the name %q has no tag", name)
	}
	var index v1.ImageIndex = empty.Index
	for _, build := range builds {
		architecture, dir, _ := strings.Cut(build, "=")
		image, err := imageOf(architecture, dir, license, tag)
		if err != nil {
			return fmt.Errorf("%s: %w", build, err)
		}
		platform := &v1.Platform{OS: "linux", Architecture: architecture}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: plainImage{image}, Descriptor: v1.Descriptor{Platform: platform}})
	}
	dir, err := os.MkdirTemp("", "unstick-image")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd takes the image's name from the first, and other tools its tag from the second.
	err = store.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag,
	}))
	if err != nil {
		return err
	}
	content, err := tarOf(os.DirFS(dir), func(string) bool { return false })
	if err != nil {
		return err
	}
	return os.WriteFile(archive, content, 0o644)
}

// plainImage keeps artifactType out of the index. skopeo 1.9 drops that field, which changes the index's digest.
type plainImage struct{ v1.Image }

func (plainImage) ArtifactType() (string, error) { return "", nil }

func imageOf(architecture, dir, license, tag string) (v1.Image, error) {
	files := fstest.MapFS{}
	for path, source := range map[string]string{agentPath: filepath.Join(dir, "unstick-agent"), commandPath: filepath.Join(dir, "unstick"), "LICENSE": license} {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		files[path] = &fstest.MapFile{Data: data}
	}
	content, err := tarOf(files, func(path string) bool { return path == agentPath || path == commandPath })
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
			Entrypoint: []string{"/" + agentPath}, Env: []string{searchPath},
			Labels: map[string]string{"org.opencontainers.image.version": tag, "org.opencontainers.image.licenses": "Apache-2.0"},
		}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// tarOf leaves out the times, owners and modes that tar.Writer.AddFS would copy, since they differ from run to run.
func tarOf(files fs.FS, isProgram func(path string) bool) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path + "/", Mode: 0o755})
		}
		data, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		header := &tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o644, Size: int64(len(data))}
		if isProgram(path) {
			header.Mode = 0o755
		}
		if err = w.WriteHeader(header); err == nil {
			_, err = w.Write(data)
		}
		return err
	})
	err = errors.Join(err, w.Close())
	return archive.Bytes(), err
}
