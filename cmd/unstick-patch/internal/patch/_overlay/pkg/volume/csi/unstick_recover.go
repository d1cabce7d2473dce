package csi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/unstick/unstick/mountutil"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

const volumeLookupTimeout = 30 * time.Second

var (
	_ unstick.UnmounterRecoverer = &csiPlugin{}
	_ unstick.DeviceDataRestorer = &csiAttacher{}
)

// volumeIdentity is what it takes to call a driver about a volume.
type volumeIdentity struct{ driver, handle string }

func (id volumeIdentity) known() bool { return id.driver != "" && id.handle != "" }

// readIdentity reads the metadata in dir. It is written without a sync, so a
// crash leaves it missing, empty or cut short; none of that is an error.
func readIdentity(dir string) (volumeIdentity, error) {
	content, err := os.ReadFile(filepath.Join(dir, volDataFileName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return volumeIdentity{}, err
	}
	var data map[string]string
	if json.Unmarshal(content, &data) != nil {
		return volumeIdentity{}, nil //nolint:nilerr // a damaged file names no volume
	}
	return volumeIdentity{data[volDataKey.driverName], data[volDataKey.volHandle]}, nil
}

func identityInSpec(spec *volume.Spec, pod types.UID) volumeIdentity {
	switch inline, persistent, _ := getSourceFromSpec(spec); {
	case inline != nil:
		return volumeIdentity{inline.Driver, makeVolumeHandle(string(pod), spec.Name())}
	case persistent != nil:
		return volumeIdentity{persistent.Driver, persistent.VolumeHandle}
	}
	return volumeIdentity{}
}

// RestoreDeviceData rewrites a staged volume's lost metadata. Without it the
// kubelet fails for good, or reports the volume unstaged while it is mounted.
func (c *csiAttacher) RestoreDeviceData(path string, spec *volume.Spec) error {
	dir := filepath.Dir(path)
	// A missing directory is the record of a finished unstage.
	if exists, err := mountutil.Exists(dir); err != nil || !exists {
		return err
	}
	if id, err := readIdentity(dir); err != nil || id.known() {
		return err
	}
	id := identityInSpec(spec, "")
	return saveVolumeData(dir, volDataFileName, map[string]string{volDataKey.driverName: id.driver, volDataKey.volHandle: id.handle})
}

// RecoverUnmounter returns an unmounter for a pod's volume whose metadata cannot be loaded.
func (p *csiPlugin) RecoverUnmounter(name string, pod types.UID, spec *volume.Spec) volume.Unmounter {
	return &recoveringUnmounter{&csiMountMgr{plugin: p, podUID: pod, specVolumeID: name}, spec}
}

type recoveringUnmounter struct {
	*csiMountMgr
	lastSpec *volume.Spec
}

func (u *recoveringUnmounter) TearDown() error { return u.TearDownAt(u.GetPath()) }

// TearDownAt calls the driver if anything still says which one it is.
func (u *recoveringUnmounter) TearDownAt(path string) error {
	if u.lastSpec == nil {
		// A block volume that failed reconstruction comes here too, and has no such directory.
		if exists, err := mountutil.Exists(filepath.Dir(path)); err != nil || !exists {
			return err
		}
	}
	id, err := u.identify(path)
	if err != nil {
		return fmt.Errorf("find the CSI driver of %s: %w", path, err)
	}
	if !id.known() {
		return u.removeWithoutDriver(path)
	}
	u.driverName, u.volumeID = csiDriverName(id.driver), id.handle
	u.csiClientGetter.driverName = u.driverName
	return u.csiMountMgr.TearDownAt(path)
}

// identify finds the volume's driver and handle. It tries the most certain source first.
func (u *recoveringUnmounter) identify(path string) (volumeIdentity, error) {
	if id := identityInSpec(u.lastSpec, u.podUID); id.known() {
		return id, nil
	}
	// The load may have failed for a passing reason, such as a lack of descriptors.
	if id, err := readIdentity(filepath.Dir(path)); err != nil || id.known() {
		return id, err
	}
	if id, err := u.identifyByStagedMount(path); err != nil || id.known() {
		return id, err
	}
	return u.identifyByName()
}

// identifyByStagedMount reads the metadata of the staged mount that the pod's mount is a bind of.
func (u *recoveringUnmounter) identifyByStagedMount(path string) (volumeIdentity, error) {
	refs, err := u.plugin.host.GetMounter().GetMountRefs(path)
	if err != nil {
		return volumeIdentity{}, err
	}
	var found volumeIdentity
	for _, ref := range refs {
		if filepath.Base(ref) != globalMountInGlobalPath {
			continue
		}
		id, err := readIdentity(filepath.Dir(ref))
		if err != nil {
			return volumeIdentity{}, err
		}
		if found.known() && id != found {
			return volumeIdentity{}, nil // two volumes on one share: the mount does not say which
		}
		found = id
	}
	return found, nil
}

// identifyByName asks the API server, since a persistent volume's directory has the PersistentVolume's name.
func (u *recoveringUnmounter) identifyByName() (volumeIdentity, error) {
	client := u.plugin.host.GetKubeClient()
	if client == nil {
		return volumeIdentity{}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), volumeLookupTimeout)
	defer cancel()
	pv, err := client.CoreV1().PersistentVolumes().Get(ctx, u.specVolumeID, metav1.GetOptions{})
	// A node may read a volume only while one of its pods refers to it.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return volumeIdentity{}, nil
	}
	if err != nil {
		return volumeIdentity{}, err
	}
	return identityInSpec(volume.NewSpecFromPersistentVolume(pv, false), u.podUID), nil
}

func (u *recoveringUnmounter) removeWithoutDriver(path string) error {
	logger := klog.Background().WithValues("path", path)
	logger.Info("Removing a CSI volume without its driver, because nothing says which driver that is")
	if err := unstick.RemoveMountPoint(u.plugin.host.GetMounter(), path); err != nil {
		return err
	}
	err := removeMetadataAndDir(filepath.Dir(path))
	if errors.Is(err, syscall.ENOTEMPTY) {
		// Nothing is mounted, so the pod need not wait for somebody to look at the files.
		logger.Error(err, "Keeping unknown files beside a CSI volume's mount point")
		return nil
	}
	return err
}

func removeMetadataAndDir(dir string) error {
	for _, path := range []string{filepath.Join(dir, volDataFileName), dir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
