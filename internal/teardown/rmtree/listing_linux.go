package rmtree

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	readSize = 32 << 10
	// A batch is unlinked in inode order, which on a cold disk reads the inode table once instead of at random.
	// The larger the batch, the more that saves.
	maxBatchEntries = 128 << 10
	maxBatchBytes   = 2 << 20
	// maxWaitingDirs bounds the directories that one walker has listed and not yet entered, over all its levels.
	maxWaitingDirs = 8 << 10
)

// listing reads directories in batches, and reuses its buffers from one to the next.
type listing struct {
	raw     []byte
	names   []byte
	entries []listed
}

type listed struct {
	inode  uint64
	offset uint32
	length uint16
	isDir  bool
}

type batch struct {
	entries []listed
	resume  int64
	last    bool
}

func (l *listing) name(entry listed) string {
	return string(l.names[entry.offset:][:entry.length])
}

// read lists dir from a position, until the batch is full or has maxDirs directories (but at least one).
func (l *listing) read(dir int, from int64, maxDirs int) (b batch, err error) {
	if l.raw == nil {
		l.raw = make([]byte, readSize)
	}
	l.names, l.entries = l.names[:0], l.entries[:0]
	defer func() {
		slices.SortFunc(l.entries, func(a, b listed) int { return cmp.Compare(a.inode, b.inode) })
		b.entries = l.entries
	}()
	if from != 0 {
		if _, err := unix.Seek(dir, from, io.SeekStart); err != nil {
			return b, err
		}
	}
	for len(l.entries) < maxBatchEntries && len(l.names) < maxBatchBytes {
		n, err := unix.Getdents(dir, l.raw)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			b.last = true
			return b, err
		}
		for records := l.raw[:n]; len(records) > 0; {
			var isDir bool
			if records, b.resume, isDir = l.add(records); isDir {
				if maxDirs--; maxDirs <= 0 {
					return b, nil
				}
			}
		}
	}
	return b, nil
}

// add takes the first record. It returns the others, and the position after this one.
func (l *listing) add(records []byte) (rest []byte, next int64, isDir bool) {
	var layout unix.Dirent
	size := binary.NativeEndian.Uint16(records[unsafe.Offsetof(layout.Reclen):])
	next = int64(binary.NativeEndian.Uint64(records[unsafe.Offsetof(layout.Off):]))
	name := records[unsafe.Offsetof(layout.Name):size]
	name = name[:slices.Index(name, 0)]
	if string(name) != "." && string(name) != ".." {
		// Of a mount point, this is the type of the covered file. If it is unknown, unlinking says EISDIR.
		isDir = records[unsafe.Offsetof(layout.Type)] == unix.DT_DIR
		l.entries = append(l.entries, listed{
			inode: binary.NativeEndian.Uint64(records), offset: uint32(len(l.names)), length: uint16(len(name)), isDir: isDir,
		})
		l.names = append(l.names, name...)
	}
	return records[size:], next, isDir
}
