package health

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

func TestTheVerdictDependsOnTheFileSystem(t *testing.T) {
	const dead, failing, unknown = "dead", "failing", "unknown"
	for _, c := range []struct {
		mount  mounttable.Mount
		answer syscall.Errno
		want   string
	}{
		{mounttable.Mount{Type: "nfs4"}, syscall.ESTALE, dead},
		{mounttable.Mount{Type: "nfs4"}, syscall.EIO, failing},
		{mounttable.Mount{Type: "nfs4"}, syscall.EACCES, unknown},
		{mounttable.Mount{Type: "cifs"}, syscall.EHOSTDOWN, failing},
		{mounttable.Mount{Type: "cifs"}, syscall.ENOTCONN, failing},
		{mounttable.Mount{Type: "ceph"}, syscall.EACCES, dead},
		{mounttable.Mount{Type: "ceph", SuperOptions: "rw,recover_session=clean"}, syscall.EACCES, unknown},
		{mounttable.Mount{Type: "fuse.sshfs"}, syscall.ECONNABORTED, dead},
		{mounttable.Mount{Type: "fuse.sshfs"}, syscall.ESTALE, failing},
		{mounttable.Mount{Type: "fuse.sshfs"}, syscall.EACCES, unknown},
		{mounttable.Mount{Type: "fuse.sshfs", Root: "/sub"}, syscall.ENOENT, failing},
		{mounttable.Mount{Type: "fuse.sshfs", Root: "/sub//deleted"}, syscall.ENOENT, dead},
		{mounttable.Mount{Type: "xfs"}, syscall.EIO, dead},
	} {
		result := judge(&c.mount, c.answer)

		assert.Equal(t, c.want == dead, result.IsDead(), "%+v", c)
		assert.Equal(t, c.want == failing, result.IsFailing(), "%+v", c)
	}
}
