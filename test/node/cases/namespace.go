package cases

import (
	"bytes"
	"errors"
	"os"

	"github.com/unstick/unstick/test/node/kernel"
)

// hiddenFromHost requires that the pod has mounts, and that systemd sees none of them.
func hiddenFromHost(prepare func(*trial) error) func(*trial) error {
	return func(t *trial) error {
		if err := prepare(t); err != nil {
			return err
		}
		ours, err := kernel.Mounts(string(t.UID))
		hosts, hostErr := os.ReadFile("/proc/1/mountinfo")
		if len(ours) == 0 || bytes.Contains(hosts, []byte(t.UID)) {
			err = errors.Join(err, errors.New("the pod's mounts are not in the kubelet's namespace alone"))
		}
		return errors.Join(err, hostErr)
	}
}
