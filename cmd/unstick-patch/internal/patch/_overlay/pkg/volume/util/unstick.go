package util

import (
	"errors"
	"path/filepath"

	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// reachData fails if the first path that an AtomicWriter looks at is hung. It has to come before the writer, since an
// error from the writer makes the plugin tear down the volume under its running containers.
func reachData(dir string) error { return unstickio.Reach(filepath.Join(dir, dataDirName)) }

// payloadDiffers is shouldWritePayload with a time limit. Old data that a hung mount hides counts as changed, so that it
// is written afresh.
func payloadDiffers(payload map[string]FileProjection, oldDir string) (bool, error) {
	differs, err := unstickio.Await("read", oldDir, func() (bool, error) { return shouldWritePayload(payload, oldDir) })
	if errors.Is(err, unstickio.ErrNoAnswer) {
		return true, nil
	}
	return differs, err
}
