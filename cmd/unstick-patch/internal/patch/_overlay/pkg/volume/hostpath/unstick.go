package hostpath

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/volume/util/hostutil"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// checkTypeIfAnswered is checkType with a time limit.
func checkTypeIfAnswered(path string, pathType *v1.HostPathType, hu hostutil.HostUtils) error {
	// The check takes a path that does not answer for a missing one, and would go on to make it.
	if err := unstickio.Reach(path); err != nil {
		return err
	}
	return unstickio.Do("check the type of", path, func() error { return checkType(path, pathType, hu) })
}
