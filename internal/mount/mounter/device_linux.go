package mounter

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// DeviceAttribute returns what sysfs says of a block device, or "" if it has no such device or attribute.
// Unlike opening the device, this never waits for it and never keeps it busy.
func DeviceAttribute(device uint64, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(device), unix.Minor(device), name))
	return strings.TrimSuffix(string(text), "\n")
}
