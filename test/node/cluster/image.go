package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing/fstest"

	"github.com/unstick/unstick/test/node/guest"
)

// Image is a container image that is made in the guest, since that can pull none. Each has a static busybox.
type Image struct {
	Names []string
	// Programs are copied from the guest's PATH to /bin, with their libraries.
	Programs []string
	// Files maps more paths in the image to the guest's.
	Files           map[string]string
	Entrypoint, Cmd []string
}

// BusyboxImage has nothing else. It is also the sandbox's image.
const BusyboxImage = "localhost/busybox:rig"

// A container that enters the node's mount namespace finds the node's programs by this.
const usualPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

// Sleep is a command that waits until it is killed.
var Sleep = []string{"/bin/sleep", "1000000"}

// Import hands the image to the runtime.
func (i Image) Import() error {
	archive, err := i.archive()
	if err != nil {
		return fmt.Errorf("build the image %s: %w", i.Names[0], err)
	}
	file := "/run/" + path.Base(i.Names[0]) + ".tar"
	if err := os.WriteFile(file, archive, 0o644); err != nil {
		return err
	}
	return errors.Join(importArchive(file), os.Remove(file))
}

func importArchive(file string) error {
	return guest.Run("ctr", "--namespace=k8s.io", "images", "import", file)
}

// archive returns the image in the format of "docker save".
func (i Image) archive() ([]byte, error) {
	files, err := i.content()
	if err != nil {
		return nil, err
	}
	layer, err := tarOf(files)
	if err != nil {
		return nil, err
	}
	process, processErr := json.Marshal(struct{ Entrypoint, Cmd, Env []string }{i.Entrypoint, i.Cmd, []string{usualPath}})
	names, namesErr := json.Marshal(i.Names)
	if err := errors.Join(processErr, namesErr); err != nil {
		return nil, err
	}
	return tarOf(fstest.MapFS{
		"layer.tar": {Data: layer},
		"config.json": {Data: fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux", "config": %s,
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, process, sha256.Sum256(layer))},
		"manifest.json": {Data: fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": %s, "Layers": ["layer.tar"]}]`, names)},
	})
}

func (i Image) content() (fstest.MapFS, error) {
	applets, err := exec.Command("busybox", "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("list busybox's applets: %w", err)
	}
	files := fstest.MapFS{"bin": {Mode: fs.ModeDir | 0o755}, "tmp": {Mode: fs.ModeDir | fs.ModeSticky | 0o777}}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["bin/"+applet] = &fstest.MapFile{Mode: fs.ModeSymlink | 0o777, Data: []byte("busybox")}
	}
	sources := map[string]string{}
	for _, name := range append([]string{"busybox"}, i.Programs...) {
		program, err := exec.LookPath(name)
		if err != nil {
			return nil, err
		}
		sources["/bin/"+name] = program
		for _, library := range libraries(program) {
			sources[library] = library
		}
	}
	maps.Copy(sources, i.Files)
	for name, source := range sources {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		files[strings.TrimPrefix(name, "/")] = &fstest.MapFile{Mode: 0o755, Data: data}
	}
	return files, nil
}

var absolutePath = regexp.MustCompile(`/\S+`)

func libraries(program string) []string {
	// It fails for a static program, and then names no library.
	out, _ := exec.Command("ldd", program).Output()
	return absolutePath.FindAllString(string(out), -1)
}

func tarOf(files fstest.MapFS) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err := errors.Join(w.AddFS(files), w.Close())
	return archive.Bytes(), err
}
