package volume

import (
	"k8s.io/kubernetes/pkg/volume/util/fs"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// answeredInfo is fs.Info with a time limit. A pod's volumes are measured in turn, so one that
// blocks would end the statistics of the others, and with them the limits on their size.
func answeredInfo(path string) (available, capacity, used, inodes, inodesFree, inodesUsed int64, err error) {
	n, err := unstickio.Await("statfs", path, func() (n [6]int64, err error) {
		n[0], n[1], n[2], n[3], n[4], n[5], err = fs.Info(path)
		return n, err
	})
	return n[0], n[1], n[2], n[3], n[4], n[5], err
}
