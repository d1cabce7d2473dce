// Package loop attaches, finds and detaches loop devices, by ioctl and sysfs.
package loop

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/blockdev"
)

// Device is an attached loop device, as sysfs showed it.
type Device struct {
	Number int
	// Backing is the attacher's path to the file, with symlinks resolved. It is "/" once a bound file's mount
	// has been detached or its namespace is gone.
	Backing string
	// Deleted says that sysfs added " (deleted)" to the path, or that the file's name ends that way.
	Deleted bool
}

const deletedSuffix = " (deleted)"

// Path returns the path of the device's node.
func (d Device) Path() string { return "/dev/loop" + strconv.Itoa(d.Number) }

func (d Device) attribute(name string) (string, error) {
	text, err := os.ReadFile("/sys/block/loop" + strconv.Itoa(d.Number) + "/" + name)
	return strings.TrimSuffix(string(text), "\n"), err
}

// List returns the attached devices of the whole machine. It never waits for a backing file.
func List() ([]Device, error) {
	entries, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, fmt.Errorf("list loop devices (/sys must be mounted): %s", err.Error())
	}
	var devices []Device
	for _, entry := range entries {
		digits, isLoop := strings.CutPrefix(entry.Name(), "loop")
		number, err := strconv.Atoi(digits)
		if !isLoop || err != nil {
			continue
		}
		device, attached, err := look(number)
		if err != nil {
			return nil, err
		}
		if attached {
			devices = append(devices, device)
		}
	}
	return devices, nil
}

// WithNumber returns the attached loop device that has that device number. A partition of one is none.
func WithNumber(deviceNumber uint64) (Device, bool) {
	number, err := strconv.Atoi(strings.TrimPrefix(blockdev.Name(deviceNumber), "loop"))
	if err != nil {
		return Device{}, false
	}
	device, attached, _ := look(number)
	return device, attached
}

func look(number int) (device Device, attached bool, err error) {
	device.Number = number
	text, err := device.attribute("loop/backing_file")
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), err == nil && text == "":
		return device, false, nil
	case errors.Is(err, unix.ENAMETOOLONG):
		// No map file has such a path, and somebody else's loop must not spoil the listing.
		return device, true, nil
	case err != nil:
		return device, false, err
	}
	device.Backing, device.Deleted = parseBacking(text)
	return device, true, nil
}

// parseBacking takes backing_file without its last newline. The kernel escapes nothing there.
func parseBacking(text string) (path string, deleted bool) {
	return strings.CutSuffix(text, deletedSuffix)
}

// number returns the device's major and minor number, which depend on the module's max_part.
func (d Device) number() (uint64, error) {
	text, err := d.attribute("dev")
	if err != nil {
		return 0, err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(text, "%d:%d", &major, &minor); err != nil {
		return 0, fmt.Errorf("read the number of %s: %w", d.Path(), err)
	}
	return unix.Mkdev(major, minor), nil
}
