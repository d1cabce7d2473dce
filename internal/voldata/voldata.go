// Package voldata parses vol_data.json, in which the kubelet records how to call a CSI volume's driver.
package voldata

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/unstick/unstick/internal/at"
)

const (
	// FileName is the file's name, beside the volume's mount point.
	FileName = "vol_data.json"
	// MaxSize is far more than the few hundred bytes that the kubelet writes.
	MaxSize = 1 << 20
)

// Data identifies a volume.
type Data struct{ Driver, Handle string }

// Parse reads the file's content. After an error, the kubelet cannot call the driver with it either.
func Parse(content []byte) (Data, error) {
	switch {
	case len(content) > MaxSize:
		return Data{}, errors.New("it is larger than 1 MB")
	case len(bytes.TrimSpace(content)) == 0:
		return Data{}, errors.New("it is empty")
	}
	// As the kubelet does: exact keys, and no look at what follows the object.
	var fields map[string]string
	if err := json.NewDecoder(bytes.NewReader(content)).Decode(&fields); err != nil {
		return Data{}, fmt.Errorf("it is cut short or damaged: %w", err)
	}
	data := Data{Driver: fields["driverName"], Handle: fields["volumeHandle"]}
	if data.Driver == "" || data.Handle == "" {
		return Data{}, errors.New("it lacks the driver's name or the volume's handle")
	}
	if err := at.CheckName("its driver", data.Driver); err != nil {
		return Data{}, err
	}
	return data, nil
}

// StagedDir returns the directory, within the CSI plugin's, that holds the volume's staged mount.
func (d Data) StagedDir() string {
	sum := sha256.Sum256([]byte(d.Handle))
	return d.Driver + "/" + hex.EncodeToString(sum[:])
}
