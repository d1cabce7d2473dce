package util

import (
	"errors"
	"path/filepath"

	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// reachData looks where an AtomicWriter looks first. It has to come before the writer,
// whose errors make a plugin tear down the volume under its running containers.
func reachData(dir string) error { return unstickio.Reach(filepath.Join(dir, dataDirName)) }

// payloadDiffers takes old data that is hidden by a hung mount for changed, so that it is written afresh.
func payloadDiffers(payload map[string]FileProjection, oldDir string) (bool, error) {
	differs, err := unstickio.Await("read", oldDir, func() (bool, error) { return shouldWritePayload(payload, oldDir) })
	if errors.Is(err, unstickio.ErrNoAnswer) {
		return true, nil
	}
	return differs, err
}
