// Package blockdev reads what sysfs says of a block device. Unlike opening the device, that never waits for it and
// never keeps it busy. A device is given by its number, as stat has it. One that sysfs lacks gives empty results.
package blockdev

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const root = "/sys/dev/block"

// Available reports whether sysfs is there, so that an empty result says something about the device.
func Available() bool {
	_, err := os.Stat(root)
	return err == nil
}

func dir(device uint64) string {
	return fmt.Sprintf("%s/%d:%d", root, unix.Major(device), unix.Minor(device))
}

// Attribute returns the text of one of the device's files, such as "size".
func Attribute(device uint64, name string) string {
	text, _ := os.ReadFile(dir(device) + "/" + name)
	return strings.TrimSuffix(string(text), "\n")
}

// Name returns the kernel's name for the device, such as "sdb1".
func Name(device uint64) string {
	target, _ := os.Readlink(dir(device))
	return target[strings.LastIndexByte(target, '/')+1:]
}

// Sequence tells the device from a later one with its number. It is empty before Linux 5.15.
func Sequence(device uint64) string {
	if sequence := Attribute(device, "diskseq"); sequence != "" {
		return sequence
	}
	return Attribute(device, "../diskseq") // a partition has its disk's
}

// Stacked returns the names of the devices that are built on this one.
func Stacked(device uint64) (names []string) {
	entries, _ := os.ReadDir(dir(device) + "/holders")
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
