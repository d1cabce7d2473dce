package loop

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// A stamp is what we write to lo_file_name, where it outlives the map file's path:
//
//	unstick1:DIRECTORY:NAME
//
// DIRECTORY is the first 16 hex digits of the SHA-256 of "MAJOR:MINOR:PATH", the place of the volume's map
// directory. A place is the same through any symlink, bind or namespace, and differs between two kubelet roots.
// NAME is the map file's name, which is the pod's UID; one of more than 36 bytes becomes "#" and its own 16 digits.
//
// This is a stored format: a loop outlives the program that attached it.
const (
	stampPrefix = "unstick1:"
	longestName = 36
)

func stamp(dir mounttable.Place, name string) string {
	if len(name) > longestName {
		name = "#" + digest(name)
	}
	return stampPrefix + digest(fmt.Sprintf("%d:%d:%s", dir.Device.Major, dir.Device.Minor, dir.Path)) + ":" + name
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// StampedName returns the map file's name from the stamp. It reports false if we did not attach the loop.
func (s Status) StampedName() (string, bool) {
	rest, stamped := strings.CutPrefix(s.Name, stampPrefix)
	_, name, hasName := strings.Cut(rest, ":")
	return name, stamped && hasName
}

// nameIsWhole reports whether losetup's copy of the path fitted into lo_file_name.
func (s Status) nameIsWhole() bool { return len(s.Name) < unix.LO_NAME_SIZE-2 }
