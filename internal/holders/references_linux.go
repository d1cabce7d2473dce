package holders

import (
	"os"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
)

// reference is a task's hold on a mount.
type reference struct {
	task    task
	use     string
	link    string
	mountID int
}

// references lists what a task holds. It looks up a mapped file only on a device that wanted accepts.
// With an error, the list is incomplete.
func (t task) references(wanted func(mounttable.Device) bool) ([]reference, error) {
	var found []reference
	var failure error
	note := func(err error) bool {
		if err != nil && !vanished(err) && failure == nil {
			failure = err
		}
		return err == nil
	}
	addLink := func(use, name string) {
		link := t.dir + "/" + name
		if id, err := at.TargetMountID(link); note(err) {
			found = append(found, reference{task: t, use: use, link: link, mountID: id})
		}
	}

	addLink("working directory", "cwd")
	addLink("root directory", "root")
	addLink("program", "exe")

	fds, err := numbersIn(t.dir + "/fdinfo")
	note(err)
	for _, fd := range fds {
		name := strconv.Itoa(fd)
		if id, err := at.FDInfoMountID(t.dir + "/fdinfo/" + name); note(err) {
			found = append(found, reference{task: t, use: "open file", link: t.dir + "/fd/" + name, mountID: id})
		}
	}

	maps, err := os.ReadFile(t.dir + "/maps")
	note(err)
	for line := range strings.Lines(string(maps)) {
		if addresses, device, ok := parseMapping(line); ok && wanted(device) {
			addLink("mapped file", "map_files/"+addresses)
		}
	}
	return found, failure
}

// parseMapping returns a mapping's name in map_files, which lacks the leading zeros, and its file's device.
func parseMapping(line string) (addresses string, device mounttable.Device, ok bool) {
	fields := strings.SplitN(line, " ", 6)
	if len(fields) < 5 || fields[3] == "00:00" {
		return "", device, false
	}
	start, end, _ := strings.Cut(fields[0], "-")
	majorText, minorText, _ := strings.Cut(fields[3], ":")
	major, majorErr := strconv.ParseUint(majorText, 16, 32)
	minor, minorErr := strconv.ParseUint(minorText, 16, 32)
	device = mounttable.Device{Major: uint32(major), Minor: uint32(minor)}
	return strings.TrimLeft(start, "0") + "-" + strings.TrimLeft(end, "0"), device, majorErr == nil && minorErr == nil
}
