package ensuremount

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

func TestAShareIsKnownByTheKernelsSpelling(t *testing.T) {
	for _, c := range []struct {
		source, fstype, option string
		shownSource, shownType string
		same                   bool
	}{
		{"nas:/export/pv1/", "nfs", "", "nas:/export/pv1", "nfs4", true},
		{"nas:/export//pv1", "nfs4", "", "nas:/export/pv1", "nfs4", true},
		{"nas:/", "nfs", "", "nas:/", "nfs", true},
		{"nas:/export/pv1", "nfs", "", "nas:/export/pv10", "nfs4", false},
		{"nas:/export/pv1", "nfs", "", "nas:/export/PV1", "nfs4", false},
		{"nas:/export", "nfs", "", "other:/export", "nfs4", false},
		{`\\NAS\share`, "cifs", "", "//nas/share", "cifs", true},
		{"//nas/share/", "smb3", "", "//nas/share", "cifs", true},
		{"//nas/share/a", "cifs", "", "//nas/share/b", "cifs", false},
		{"//nas/share", "nfs", "", "//nas/share", "cifs", false},
		{"mon.example:6789:/volumes/a", "ceph", "", "192.0.2.1:6789:/volumes/a", "ceph", true},
		{"mon.example:6789:/volumes/a", "ceph", "", "192.0.2.1:6789:/volumes/b", "ceph", false},
		{"host:/vol", "glusterfs", "", "host:/vol", "fuse.glusterfs", true},
		{"sshfs#host:/dir", "fuse", "", "host:/dir", "fuse.sshfs", true},
		{"bucket", "fuse.s3fs", "fsname=pv1", "pv1", "fuse.s3fs", true},
		{"bucket", "fuse.s3fs", "", "other", "fuse.s3fs", false},
		{"bucket", "fuse.s3fs", "", "bucket", "fuse.rclone", false},
		{"tmpfs", "tmpfs", "", "shm", "tmpfs", false},
	} {
		asked := call{Spec: Spec{Source: c.source, FSType: c.fstype, Options: []string{c.option}}}
		assert.Equal(t, c.same, asked.isSourceOf(&mounttable.Mount{Source: c.shownSource, Type: c.shownType}), "%+v", c)
	}
}
