package controlplane

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

const (
	lastRelease = "20ef484"
	// lastReleaseTag is that of its image. A node that has this image runs it for any chart that names the tag.
	lastReleaseTag = "0.1.0"
	currentChart   = "../chart"
)

func lastReleaseChart() string { return filepath.Join(workDir, "last/agent/chart") }

// image is an unpacked one.
type image struct {
	v1.Config
	files string
}

var currentImage, lastReleaseImage image

func buildImages() (err error) {
	programs, archive := filepath.Join(workDir, "programs")+"/", filepath.Join(workDir, "current.tar")
	err = errors.Join(
		run("../..", "go", "build", "-buildvcs=false", "-o", programs, "./cmd/unstick"),
		run("..", "go", "build", "-buildvcs=false", "-o", programs, "./cmd/unstick-agent"),
		run("..", "go", "run", "./cmd/image", "unstick-agent:test", archive, "../LICENSE", runtime.GOARCH+"="+programs))
	if err != nil {
		return err
	}
	if currentImage, err = unpack(archive); err != nil {
		return err
	}
	lastReleaseImage, err = buildLastRelease()
	return err
}

func buildLastRelease() (image, error) {
	source, archive := filepath.Join(workDir, "last"), filepath.Join(workDir, "last.tar")
	built := image{Config: v1.Config{Entrypoint: []string{"/unstick-agent"}}, files: filepath.Join(workDir, "last-image")}
	return built, errors.Join(
		run("../..", "git", "archive", "--prefix=last/", "--output", archive, lastRelease),
		run(workDir, "tar", "-xf", archive),
		run(source+"/agent", "go", "build", "-buildvcs=false", "-o", built.files+"/", "./cmd/unstick-agent"))
}

// unpack takes an archive that names one index, which has one image.
func unpack(archive string) (image, error) {
	store, files := archive+".layout", archive+".files"
	if err := errors.Join(os.Mkdir(store, 0o755), os.Mkdir(files, 0o755), run(store, "tar", "-xf", archive)); err != nil {
		return image{}, err
	}
	packed, err := onlyImage(store)
	if err != nil {
		return image{}, err
	}
	config, err := packed.ConfigFile()
	if err != nil {
		return image{}, err
	}
	tar := exec.Command("tar", "-C", files, "-xf", "-")
	tar.Stdin = mutate.Extract(packed)
	if output, err := tar.CombinedOutput(); err != nil {
		return image{}, errors.Join(err, errors.New(string(bytes.TrimSpace(output))))
	}
	return image{Config: config.Config, files: files}, nil
}

func onlyImage(store string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(store)
	for err == nil {
		var manifest *v1.IndexManifest
		if manifest, err = index.IndexManifest(); err != nil {
			break
		}
		first := manifest.Manifests[0]
		if first.MediaType.IsImage() {
			return index.Image(first.Digest)
		}
		index, err = index.ImageIndex(first.Digest)
	}
	return nil, err
}
