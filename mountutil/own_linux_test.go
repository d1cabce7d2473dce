package mountutil_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/mountutil"
)

type (
	embedding struct{ *mountutil.Mounter }
	converted mountutil.SafeFormatAndMount
)

// Our own mounter's Unmount is bypassed, and any other's must be called.
func TestOnlyOurOwnTypesAreTakenForOurMounter(t *testing.T) {
	ours := new(mountutil.Mounter)
	for name, c := range map[string]struct {
		mounter mountutil.Interface
		own     bool
	}{
		"nil":                         {nil, true},
		"bare":                        {ours, true},
		"in our formatter":            {&mountutil.SafeFormatAndMount{Interface: ours}, true},
		"in upstream's formatter":     {&mount.SafeFormatAndMount{Interface: ours}, true},
		"a fake in our formatter":     {&mountutil.SafeFormatAndMount{Interface: mount.NewFakeMounter(nil)}, false},
		"embedded":                    {embedding{ours}, false},
		"embedded, by pointer":        {&embedding{ours}, false},
		"in a driver's own formatter": {&converted{Interface: ours}, false},
	} {
		_, own := mounter.Own(c.mounter)
		assert.Equal(t, c.own, own, name)
	}
}
