package cluster

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Driver is a CSI driver's name.
type Driver string

const (
	// ExampleDriver is package csidriver.
	ExampleDriver Driver = "csidriver"
	// RestartingDriver is the same under another name, so that a case can kill it.
	RestartingDriver Driver = "restarting"
	// ForgetfulDriver is the same, but says that it has unpublished a volume when it has not.
	ForgetfulDriver Driver = "forgetful"
	// DirectDriver does not stage.
	DirectDriver Driver = "direct"
	// AttachingDriver needs its volumes attached first.
	AttachingDriver Driver = "attaching"
	// NFSDriver stages a share.
	NFSDriver Driver = "nfs"
	// AzureDiskDriver has the name to which the kubelet hands an inline Azure disk.
	AzureDiskDriver Driver = "disk.csi.azure.com"
)

// DriverImages holds one file for each CSI volume, named by the volume's ID.
const DriverImages = "/srv/csi"

// StartDriver installs a driver, and waits for the kubelet to register it.
func (n *Node) StartDriver(driver Driver) error {
	name := string(driver)
	err := Create(n.API, "/apis/storage.k8s.io/v1/csidrivers", &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: new(driver == AttachingDriver)},
	})
	// It is there already after a reboot.
	if err != nil && !errors.Is(err, errConflict) {
		return err
	}
	socket := filepath.Join(Root, "plugins", name, "csi.sock")
	if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o755), os.MkdirAll(DriverImages, 0o755)); err != nil {
		return err
	}
	program := "odd-driver"
	if driver == ExampleDriver || driver == RestartingDriver {
		program = string(ExampleDriver)
	}
	service, err := start(name, program, "-name", name, "-node", Name, "-images", DriverImages,
		"-socket", socket, "-registration", filepath.Join(Root, "plugins_registry", name+".sock"))
	if err != nil {
		return err
	}
	n.noteDriver(driver, service)
	// The node's CSINode object is no evidence: it may be from before a reboot.
	return service.await(func() error {
		output, err := service.output()
		if err == nil && !bytes.Contains(output, []byte("registered=true")) {
			return errors.New("the kubelet has not registered it")
		}
		return err
	})
}

func (n *Node) noteDriver(driver Driver, started *service) {
	n.driversLock.Lock()
	defer n.driversLock.Unlock()
	if n.drivers == nil {
		n.drivers = map[Driver]*service{}
	}
	n.drivers[driver] = started
}

// KillDriver returns once a driver that StartDriver has started is gone.
func (n *Node) KillDriver(driver Driver) error {
	n.driversLock.Lock()
	started := n.drivers[driver]
	n.driversLock.Unlock()
	if err := started.process.Kill(); err != nil {
		return err
	}
	<-started.exited
	return nil
}
