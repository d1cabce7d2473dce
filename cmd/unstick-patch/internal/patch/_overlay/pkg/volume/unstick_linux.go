package volume

import "k8s.io/kubernetes/pkg/volume/util/unstickio"

// changeWhileAnswered is ChangePermissions, but stops waiting when the volume stops answering.
func (vo *VolumeOwnership) changeWhileAnswered() error {
	return unstickio.ChangeOwners(vo.dir, func(walker *unstickio.Walker) error {
		vo.walker = walker
		defer func() { vo.walker = nil }()
		return vo.ChangePermissions()
	})
}
