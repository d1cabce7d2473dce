package unmount

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/blockdev"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// diskNote names a disk that may have lost its last mount on a path. No table shows such a disk, so the note is what
// tells a retry, in any process, to wait for its release. It is a stored format: see docs/architecture.md.
type diskNote struct {
	// Boot, Device and Sequence tell the disk from a later one with its number. Sequence is empty before Linux 5.15.
	Boot     string `json:"boot"`
	Device   uint64 `json:"device"`
	Sequence string `json:"sequence,omitempty"`
	// Node leads to the device, and FileSystem is the number that mount tables give it, which differs on btrfs.
	Node       string `json:"node"`
	FileSystem uint64 `json:"fileSystem"`
	// What and Point describe the mount.
	What  string `json:"what"`
	Point string `json:"point"`
	// Last says that the mount was no bind of one that is out of sight, so that a process without hostPID can wait too.
	Last bool `json:"last,omitempty"`
	// OnFile says that the mount point is no directory.
	OnFile bool `json:"onFile,omitempty"`

	// isNew says that this call has made the note.
	isNew bool
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, the device's other numbers have to do
	return strings.TrimSpace(string(id))
})

// noteOf finds nothing where this process has no node for the disk, and so could not ask the kernel about it.
func noteOf(m *mounttable.Mount) (diskNote, bool) {
	fileSystem := m.Device.Number()
	node := m.Source
	device, found := deviceAt(node, fileSystem)
	if !found {
		node = "/dev/" + blockdev.Name(fileSystem)
		device, found = deviceAt(node, fileSystem)
	}
	if !found {
		return diskNote{}, false
	}
	return diskNote{Boot: bootID(), Device: device, Sequence: blockdev.Sequence(device), Node: node, FileSystem: fileSystem, What: m.String(), Point: m.Point, isNew: true}, true
}

// deviceAt returns the number of the block device at node, if the file system can be on it. btrfs has a number of its own.
func deviceAt(node string, fileSystem uint64) (uint64, bool) {
	if !filepath.IsAbs(node) {
		return 0, false
	}
	info, err := dirfd.StatTarget(node)
	return info.Rdev, err == nil && info.Type == unix.S_IFBLK && (unix.Major(fileSystem) == 0 || info.Rdev == fileSystem)
}

// isClaimed is false once the disk has been detached, whoever has its number or its node now.
func (n diskNote) isClaimed() bool {
	// The question claims the device for a moment, so it is not put to a disk that may long be somebody else's.
	if !n.isNew && !n.isSameDisk() {
		return false
	}
	claimed, _ := holders.Claimed(n.Node) // a process that may not open it cannot wait for it either
	return claimed && n.isSameDisk()
}

func (n diskNote) isSameDisk() bool {
	device, found := deviceAt(n.Node, n.FileSystem)
	return found && device == n.Device && n.Boot == bootID() && n.Sequence == blockdev.Sequence(n.Device)
}

// The notes of an entry are an attribute of its directory. The entry itself is covered by its mounts, and is removed.
func noteAttribute(e dirfd.Entry) string {
	digest := digestOf(e)
	return "trusted.unstick.disks." + hex.EncodeToString(digest[:8])
}

func digestOf(e dirfd.Entry) [sha256.Size]byte { return sha256.Sum256([]byte(e.Name)) }

// readNotes finds none where the directory has no attributes, or has one that is not ours to read.
func readNotes(e dirfd.Entry) (notes []diskNote) {
	dir, name := dirfd.ProcPath(e.Dir), noteAttribute(e)
	for {
		size, err := unix.Getxattr(dir, name, nil)
		if err != nil {
			return nil
		}
		value := make([]byte, size)
		if size, err = unix.Getxattr(dir, name, value); errors.Is(err, unix.ERANGE) {
			continue // another caller has added one
		}
		if err != nil || size > len(value) || json.Unmarshal(value[:size], &notes) != nil {
			return nil
		}
		return notes
	}
}

// writeNotes must not keep a volume mounted on a disk that is full or read-only. The call then goes by its own
// memory, and its retry does as stock does.
func writeNotes(e dirfd.Entry, notes []diskNote) {
	if len(notes) == 0 {
		_ = unix.Removexattr(dirfd.ProcPath(e.Dir), noteAttribute(e))
	} else if value, err := json.Marshal(notes); err == nil {
		_ = unix.Setxattr(dirfd.ProcPath(e.Dir), noteAttribute(e), value, 0)
	}
}
