// Package voldata parses vol_data.json, in which the kubelet records how to call a CSI volume's driver.
package voldata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// MaxSize is far more than the few hundred bytes that the kubelet writes.
const MaxSize = 1 << 20

// Data identifies a volume.
type Data struct {
	Driver, Handle string
	// NodeName and Inline are only in a pod's file. An inline volume is declared in the pod, and goes with it.
	NodeName string
	Inline   bool
}

// Parse reads the file's content. After an error, the kubelet cannot call the driver with it either.
func Parse(content []byte) (Data, error) {
	switch {
	case len(content) > MaxSize:
		return Data{}, errors.New("it is larger than 1 MB")
	case len(bytes.TrimSpace(content)) == 0:
		return Data{}, errors.New("it is empty")
	}
	// Parse as the kubelet does: the keys' case must match, and anything after the object is ignored.
	var fields map[string]string
	if err := json.NewDecoder(bytes.NewReader(content)).Decode(&fields); err != nil {
		return Data{}, fmt.Errorf("it is cut short or damaged: %w", err)
	}
	data := Data{
		Driver: fields["driverName"], Handle: fields["volumeHandle"],
		NodeName: fields["nodeName"], Inline: fields["volumeLifecycleMode"] == "Ephemeral",
	}
	if data.Driver == "" || data.Handle == "" {
		return Data{}, errors.New("it lacks the driver's name or the volume's handle")
	}
	if err := dirfd.CheckName("its driver", data.Driver); err != nil {
		return Data{}, err
	}
	return data, nil
}

// Read parses the file in a volume's directory.
func Read(dir string) (Data, error) {
	content, err := os.ReadFile(dirfd.Join(dir, layout.CSIMetadata))
	if err != nil {
		return Data{}, err
	}
	return Parse(content)
}

// StagedDir returns the directory, within the plugins directory, that holds the volume's staged mount.
func (d Data) StagedDir() string { return layout.CSIStagedDir(d.Driver, d.Handle) }
