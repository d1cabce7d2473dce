package unmount

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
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
}

var bootID = sync.OnceValue(func() string { return readAttribute("/proc/sys/kernel/random/boot_id") })

// readAttribute returns "" for a file that the kernel lacks.
func readAttribute(path string) string {
	var buffer [64]byte
	text, _ := at.ReadHead(path, buffer[:])
	return strings.TrimSpace(string(text))
}

func sysfsDir(device uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))
}

func sequenceOf(device uint64) string {
	if sequence := readAttribute(sysfsDir(device) + "/diskseq"); sequence != "" {
		return sequence
	}
	return readAttribute(sysfsDir(device) + "/../diskseq") // a partition has its disk's
}

// noteOf finds nothing where this process has no node for the disk, and so could not ask the kernel about it.
func noteOf(m *mounttable.Mount) (diskNote, bool) {
	fileSystem := unix.Mkdev(m.Device.Major, m.Device.Minor)
	inSysfs, _ := os.Readlink(sysfsDir(fileSystem)) // btrfs has a number of its own
	for _, node := range []string{"/dev/" + filepath.Base(inSysfs), m.Source} {
		if !filepath.IsAbs(node) {
			continue
		}
		if info, err := at.StatTarget(node); err == nil && info.Type == unix.S_IFBLK && (m.Device.Major == 0 || info.Rdev == fileSystem) {
			return diskNote{
				Boot: bootID(), Device: info.Rdev, Sequence: sequenceOf(info.Rdev), Node: node, FileSystem: fileSystem, What: m.String(), Point: m.Point,
			}, true
		}
	}
	return diskNote{}, false
}

func (n diskNote) fileSystem() mounttable.Device {
	return mounttable.Device{Major: unix.Major(n.FileSystem), Minor: unix.Minor(n.FileSystem)}
}

// isClaimed is false once the disk has been detached, whoever has its number or its node now.
func (n diskNote) isClaimed() bool {
	if info, err := at.StatTarget(n.Node); err != nil || info.Rdev != n.Device || n.Boot != bootID() || n.Sequence != sequenceOf(n.Device) {
		return false
	}
	claimed, _ := holders.Claimed(n.Node) // a process that may not open it cannot wait for it either
	return claimed
}

// The notes of an entry are an attribute of its directory. The entry itself is covered by its mounts, and is removed.
func noteAttribute(e at.Entry) string {
	digest := digestOf(e)
	return "trusted.unstick.disks." + hex.EncodeToString(digest[:8])
}

func digestOf(e at.Entry) [sha256.Size]byte { return sha256.Sum256([]byte(e.Name)) }

// readNotes finds none where the directory has no attributes, or has one that is not ours to read.
func readNotes(e at.Entry) (notes []diskNote) {
	dir, name := at.ProcPath(e.Dir), noteAttribute(e)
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
func writeNotes(e at.Entry, notes []diskNote) {
	if len(notes) == 0 {
		_ = unix.Removexattr(at.ProcPath(e.Dir), noteAttribute(e))
	} else if value, err := json.Marshal(notes); err == nil {
		_ = unix.Setxattr(at.ProcPath(e.Dir), noteAttribute(e), value, 0)
	}
}
