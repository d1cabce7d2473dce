package kubelet

import (
	"os"

	securejoin "github.com/cyphar/filepath-securejoin"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// findEnvFile is SecureJoin, and also makes sure that the file answers before the pod's worker reads it.
func findEnvFile(volume, name string) (string, error) {
	return unstickio.Await("find "+name+" in", volume, func() (string, error) {
		path, err := securejoin.SecureJoin(volume, name)
		if err != nil {
			return "", err
		}
		// Any error is an answer, which the reader meets again and reports.
		if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() {
			if file, openErr := os.Open(path); openErr == nil {
				defer file.Close()
			}
		}
		return path, nil
	})
}
