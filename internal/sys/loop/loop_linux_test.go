package loop

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// A loop that an earlier release attached must be recognised by every later one, so this text never changes.
func TestTheStampIsAStoredFormat(t *testing.T) {
	dir := mounttable.Place{Device: mounttable.Device{Major: 8, Minor: 1}, Path: "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/pv/dev"}

	assert.Equal(t, "unstick1:1d83b6dc177a941d:0b1e5c7a-4d2f-4e8b-9a36-000000000001", stamp(dir, "0b1e5c7a-4d2f-4e8b-9a36-000000000001"))
	assert.Equal(t, "unstick1:1d83b6dc177a941d:#6ee29e87d96ee4fc", stamp(dir, strings.Repeat("x", 37)))
}

func FuzzABackingFileIsNeverTakenForAnotherPath(f *testing.F) {
	for _, seed := range []string{"/", "/ (deleted)", "/pods/a (deleted)", "/pods/a (deleted) (deleted)", "/pods/a\n", " /pods/a ", "/pods/a(deleted)"} {
		f.Add(seed, "a")
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		var device Device
		device.Backing, device.Deleted = parseBacking(text)
		assert.Equal(t, text, device.printed())

		file := File{Path: "/pods/a", given: "/pods/a", stamp: stamp(mounttable.Place{}, name)}
		assert.Less(t, len(file.stamp), unix.LO_NAME_SIZE)
		assert.Equal(t, text == "/pods/a" || text == "/pods/a (deleted)", file.Owns(device, Status{}))
		assert.False(t, file.Owns(device, Status{Name: stamp(mounttable.Place{Path: "/other"}, name)}))
	})
}
