package scratchnode

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// CachingFUSE is a FUSE mount whose attributes the kernel may keep for an hour, as network file systems have it.
// So stat goes on succeeding after the server has died. Its directories are those of a Server.
type CachingFUSE struct {
	*FUSE
	generation atomic.Uint64
}

// Remake makes each directory again, as a restore on an NFS server does: it keeps its inode number,
// and gets a new handle. The old handle is stale.
func (c *CachingFUSE) Remake() { c.generation.Add(1) }

// CachingFUSE mounts one, and fills the kernel's cache.
func (n *Node) CachingFUSE(path ...string) *CachingFUSE {
	n.t.Helper()
	c := &CachingFUSE{FUSE: n.fuse(0, path)}
	n.Must(c.answer())
	go func() {
		request := make([]byte, requestSize)
		for {
			size, err := c.device.Read(request)
			if err != nil {
				return
			}
			if op := order.Uint32(request[4:]); op != opForget && op != opBatchForget && op != opInterrupt {
				body, errno := c.reply(op, request[:size])
				reply := order.AppendUint32(order.AppendUint32(nil, uint32(16+len(body))), -uint32(errno))
				_, _ = c.device.Write(append(append(reply, request[8:16]...), body...)) // the caller may have given up
			}
		}
	}()
	n.Must(unix.Stat(c.Path, new(unix.Stat_t)))
	return c
}

// reply is a Server's, with the generation in the top byte of each handle but the root's.
func (c *CachingFUSE) reply(op uint32, request []byte) ([]byte, unix.Errno) {
	const nodeAt, root, generationShift, anHour = 16, 1, 56, 3600
	node, generation := order.Uint64(request[nodeAt:]), c.generation.Load()
	if node != root && node>>generationShift != generation {
		return nil, unix.ESTALE
	}
	order.PutUint64(request[nodeAt:], node&(1<<generationShift-1))
	body, errno := new(Server).reply(op, request)
	switch {
	case errno == 0 && op == opGetattr:
		order.PutUint64(body, anHour)
	case errno == 0 && op == opLookup:
		order.PutUint64(body, order.Uint64(body)|generation<<generationShift)
	}
	return body, errno
}
