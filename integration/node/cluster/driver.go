package cluster

import (
	"errors"
	"os"
	"path/filepath"

	storagev1 "k8s.io/api/storage/v1"
)

const (
	// DriverName is the name under which package csidriver is installed.
	DriverName = "loop.unstick.test"
	// DriverImages holds one file for each of its volumes, named by the volume's ID.
	DriverImages = "/srv/csi"
)

// StartDriver runs the CSI driver, and waits for the kubelet to register it.
func (n *Node) StartDriver() error {
	socket := filepath.Join(Root, "plugins", DriverName, "csi.sock")
	if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o755), os.MkdirAll(DriverImages, 0o755)); err != nil {
		return err
	}
	driver, err := start("csidriver", "csidriver", "-name", DriverName, "-node", Name, "-images", DriverImages,
		"-socket", socket, "-registration", filepath.Join(Root, "plugins_registry", DriverName+".sock"))
	if err != nil {
		return err
	}
	return driver.await(func() error {
		node, err := Get[storagev1.CSINode](n.API, "/apis/storage.k8s.io/v1/csinodes/"+Name)
		if err == nil && len(node.Spec.Drivers) == 0 {
			return errors.New("the kubelet has not registered it")
		}
		return err
	})
}
