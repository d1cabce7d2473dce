package main

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"
)

// packed returns the path of an archive in which each file's content is its name.
func packed(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"unstick", "unstick-agent", "LICENSE"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	archive := filepath.Join(dir, "image.tar")
	require.NoError(t, pack("registry.example.com:5000/unstick-agent:1.2.3", archive, dir+"/LICENSE", []string{"amd64=" + dir, "arm64=" + dir}))
	return archive
}

func TestEachImageStartsTheAgentAndHasTheCommandOnItsPath(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, exec.Command("tar", "-C", dir, "-xf", packed(t)).Run())
	outer, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	named, err := outer.IndexManifest()
	require.NoError(t, err)
	index, err := outer.ImageIndex(named.Manifests[0].Digest)
	require.NoError(t, err)
	images, err := index.IndexManifest()
	require.NoError(t, err)
	require.Len(t, images.Manifests, 2)

	for _, descriptor := range images.Manifests {
		image, err := index.Image(descriptor.Digest)
		require.NoError(t, err)
		config, err := image.ConfigFile()
		require.NoError(t, err)
		programs := programsIn(t, mutate.Extract(image))

		require.Equal(t, descriptor.Platform.Architecture, config.Architecture)
		require.Equal(t, map[string]string{"unstick-agent": config.Config.Entrypoint[0], "unstick": "/" + commandPath}, programs)
		require.Contains(t, strings.Split(strings.TrimPrefix(config.Config.Env[0], "PATH="), ":"), path.Dir(programs["unstick"]))
	}
}

// programsIn returns the paths of the executable files, by their content.
func programsIn(t *testing.T, files io.Reader) map[string]string {
	programs := map[string]string{}
	for reader := tar.NewReader(files); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return programs
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg && header.Mode&0o111 != 0 {
			programs[string(content)] = path.Join("/", header.Name)
		}
	}
}

func TestTheArchiveHasNothingOfTheRunThatMadeIt(t *testing.T) {
	first, err := os.ReadFile(packed(t))
	require.NoError(t, err)
	second, err := os.ReadFile(packed(t))
	require.NoError(t, err)
	require.Equal(t, first, second)

	// Two runs within one second would hide a time.
	header, err := tar.NewReader(strings.NewReader(string(first))).Next()
	require.NoError(t, err)
	require.Zero(t, header.ModTime.Unix())
}

func TestANameWithoutATagIsRefused(t *testing.T) {
	for _, name := range []string{"unstick-agent", "unstick-agent:", "registry.example.com:5000/unstick-agent"} {
		require.ErrorContains(t, pack(name, filepath.Join(t.TempDir(), "image.tar"), "", nil), "has no tag")
	}
}
