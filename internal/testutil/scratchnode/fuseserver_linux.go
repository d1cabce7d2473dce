package scratchnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"golang.org/x/sys/unix"
)

// Server says how a FUSE server answers. The zero value answers everything, at once.
// Its file system has a root, and a directory for each name that starts with "dir".
type Server struct {
	// UID owns the mount. Any other than 0 closes it to root.
	UID int
	// Delay passes before each answer. Requests do not wait for each other.
	Delay time.Duration
	// StatfsDelay takes its place for statfs, if it is longer.
	StatfsDelay time.Duration
	// Errno is the answer to everything, and the others that to one kind of request.
	Errno, StatfsErrno, GetattrErrno unix.Errno
	// Mute leaves all requests unanswered, and the others one kind. Their callers wait until Kill.
	Mute, MuteStatfs, MuteGetattr bool
	// StallUntil holds back all answers until that time.
	StallUntil time.Time
	// Figures are those of statfs, in blocks of 4 KiB: all, free and available blocks, then all and free inodes.
	Figures [5]uint64
}

// Become changes how a ServedFUSE answers from now on.
func (f *FUSE) Become(server Server) { f.server.Store(&server) }

const (
	opLookup      = 1
	opForget      = 2
	opGetattr     = 3
	opStatfs      = 17
	opInit        = 26
	opOpendir     = 27
	opReaddir     = 28
	opReleasedir  = 29
	opInterrupt   = 36
	opBatchForget = 42

	requestSize = 1 << 14
)

var order = binary.NativeEndian

// answer serves one request.
func (f *FUSE) answer() error {
	request := make([]byte, requestSize)
	size, err := f.device.Read(request)
	if err != nil {
		return err
	}
	f.requests.Add(1)
	server, op := f.server.Load(), order.Uint32(request[4:])
	if op == opForget || op == opBatchForget || op == opInterrupt || server.Mute || server.MuteStatfs && op == opStatfs || server.MuteGetattr && op == opGetattr {
		return nil
	}
	body, errno := server.reply(op, request[:size])
	reply := order.AppendUint32(nil, uint32(16+len(body)))
	reply = order.AppendUint32(reply, -uint32(errno))
	reply = append(append(reply, request[8:16]...), body...)
	delay := max(server.Delay, time.Until(server.StallUntil))
	if op == opStatfs {
		delay = max(delay, server.StatfsDelay)
	}
	if delay > 0 {
		time.AfterFunc(delay, func() { _, _ = f.device.Write(reply) }) // the mount may be gone by then
		return nil
	}
	if _, err := f.device.Write(reply); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil // the caller has given up
}

func (s *Server) reply(op uint32, request []byte) ([]byte, unix.Errno) {
	const nodeAt, nameAt = 16, 40
	switch {
	case op == opInit:
		const major, minor = 7, 26
		body := make([]byte, 64)
		order.PutUint32(body, major)
		order.PutUint32(body[4:], minor)
		return body, 0
	case s.Errno != 0, op == opReaddir, op == opReleasedir:
		return nil, s.Errno
	case op == opGetattr && s.GetattrErrno != 0:
		return nil, s.GetattrErrno
	case op == opGetattr:
		return append(make([]byte, 16), directoryAttributes(order.Uint64(request[nodeAt:]))...), 0
	case op == opStatfs && s.StatfsErrno != 0:
		return nil, s.StatfsErrno
	case op == opStatfs:
		const blockSizeAt = 48
		body := make([]byte, 80)
		for i, figure := range s.Figures {
			order.PutUint64(body[8*i:], figure)
		}
		order.PutUint32(body[blockSizeAt:], 4096)
		return body, 0
	case op == opOpendir:
		return make([]byte, 16), 0
	case op == opLookup && bytes.HasPrefix(request[nameAt:], []byte("dir")):
		node := order.Uint64(request[nodeAt:])<<32 | uint64(crc32.ChecksumIEEE(request[nameAt:]))
		entry := make([]byte, 40)
		order.PutUint64(entry, node)
		return append(entry, directoryAttributes(node)...), 0
	case op == opLookup:
		return nil, unix.ENOENT
	}
	return nil, unix.ENOSYS
}

func directoryAttributes(node uint64) []byte {
	const modifiedAt, modeAt, linksAt = 32, 60, 64
	attributes := make([]byte, 88)
	order.PutUint64(attributes, node)
	order.PutUint64(attributes[modifiedAt:], 1) // zero is what the kernel has before any answer
	order.PutUint32(attributes[modeAt:], unix.S_IFDIR|0o755)
	order.PutUint32(attributes[linksAt:], 2)
	return attributes
}
