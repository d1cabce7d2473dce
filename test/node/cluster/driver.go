package cluster

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/test/node/guest"
)

// Driver is a CSI driver's name.
type Driver string

const (
	// ExampleDriver is package csidriver. It is a DaemonSet, and the others are units.
	ExampleDriver Driver = "csidriver"
	// RestartingDriver is the same under another name. It sees the node's processes, as a driver that heals must.
	RestartingDriver Driver = "restarting"
	// ForgetfulDriver is the same, but says that it has unpublished a volume when it has not.
	ForgetfulDriver Driver = "forgetful"
	// DirectDriver does not stage.
	DirectDriver Driver = "direct"
	// AttachingDriver needs its volumes attached first.
	AttachingDriver Driver = "attaching"
	// NFSDriver stages a share.
	NFSDriver Driver = "nfs"
	// SMBDriver does too.
	SMBDriver Driver = "smb"
	// AzureDiskDriver has the name to which the kubelet hands an inline Azure disk.
	AzureDiskDriver Driver = "disk.csi.azure.com"
)

// DriverImages holds one file for each CSI volume, named by the volume's ID.
const DriverImages = "/srv/csi"

// DriverImage is what ExampleDriver's pod runs.
var DriverImage = Image{
	Names:    []string{"localhost/csidriver:rig"},
	Programs: []string{"csidriver", "bindfs", "blkid", "fsck", "fsck.ext4", "mkfs.ext4", "mount", "umount"},
}

//go:embed driver.yaml
var driverManifest string

// InstallExampleDriver needs DaemonSetControllers. After a reboot the kubelet starts the driver alone.
func (n *Node) InstallExampleDriver() error {
	return errors.Join(n.prepareDriver(ExampleDriver), n.apply(driverManifest))
}

// The node's CSINode object is no evidence of a registration: it may be from before a reboot.
func registration(driver Driver) string {
	return "Register new plugin with name: " + string(driver) + " "
}

// AwaitDriver returns when the running kubelet has registered a driver.
func (n *Node) AwaitDriver(driver Driver) error {
	return n.kubelet.awaitOutput(registration(driver), 1)
}

// KillExampleDriver sends SIGKILL and calls meanwhile. It returns when the kubelet has restarted the container and registered the driver again.
func (n *Node) KillExampleDriver(meanwhile func() error) error {
	before, err := n.kubelet.count(registration(ExampleDriver))
	if err := errors.Join(err, guest.Run("pkill", "--signal=KILL", "--full", "^/bin/csidriver "), meanwhile()); err != nil {
		return err
	}
	return n.kubelet.awaitOutput(registration(ExampleDriver), before+1)
}

// StartDriver runs a driver on the node, and waits for the kubelet to register it.
func (n *Node) StartDriver(driver Driver) error {
	if err := n.prepareDriver(driver); err != nil {
		return err
	}
	name, program := string(driver), "odd-driver"
	if driver == RestartingDriver {
		program = string(ExampleDriver)
	}
	// A case ends the driver and its FUSE daemon one after the other.
	started, err := unit{"csi-" + name, []string{"KillMode=process", "KillSignal=SIGKILL"}}.start(program, "-name", name, "-node", Name, "-images", DriverImages,
		"-socket", filepath.Join(Root, "plugins", name, "csi.sock"), "-registration", filepath.Join(Root, "plugins_registry", name+".sock"))
	if err != nil {
		return err
	}
	n.noteDriver(driver, started)
	return started.awaitOutput("registered=true", 1)
}

func (n *Node) prepareDriver(driver Driver) error {
	err := Create(n.API, "/apis/storage.k8s.io/v1/csidrivers", &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: string(driver)},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: new(driver == AttachingDriver)},
	})
	// It is there already when a driver is started again.
	if err != nil && !errors.Is(err, errConflict) {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Join(Root, "plugins", string(driver)), 0o755), os.MkdirAll(DriverImages, 0o755))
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
	return started.stop()
}
