package holders

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// reference is a task's hold on a mount.
type reference struct {
	use     string
	link    string
	mountID int
}

// references is what one look at a task found. With a failure, the list is incomplete.
type references struct {
	found []reference
	// opaque names a way in which the task holds files that cannot be listed, if it has one.
	opaque  string
	failure error
}

func (r *references) note(err error) (ok bool) {
	if err != nil && !vanished(err) && r.failure == nil {
		r.failure = err
	}
	return err == nil
}

// links lists all that a task holds but its descriptors. It looks up a mapped file only on a device that wanted accepts.
func (t task) links(guard *deadline.Guard, wanted func(mounttable.Device) bool) references {
	// Reading a process's mappings waits for its memory lock, which it may hold while it is stuck in a hung mount.
	r, err := look(guard, "holders.links", t, func() (references, error) {
		var r references
		add := func(use, name string) {
			link := t.dir + "/" + name
			if id, err := dirfd.TargetMountID(link); r.note(err) {
				r.found = append(r.found, reference{use: use, link: link, mountID: id})
			}
		}
		add("working directory", "cwd")
		add("root directory", "root")
		add("program", "exe")
		maps, err := os.ReadFile(t.dir + "/maps")
		r.note(err)
		for line := range strings.Lines(string(maps)) {
			if addresses, device, ok := parseMapping(line); ok && wanted(device) {
				add("mapped file", "map_files/"+addresses)
			}
		}
		return r, nil
	})
	r.note(err)
	return r
}

// descriptors lists a task's open files on the mounts that wanted accepts. With a limit above 0 it looks
// at only so many, and reports whether there may be more.
func (t task) descriptors(limit int, wanted func(mountID int) bool) (r references, more bool) {
	dir, err := os.Open(t.dir + "/fdinfo")
	if !r.note(err) {
		return r, false
	}
	defer dir.Close()
	names, err := dir.Readdirnames(limit)
	if !errors.Is(err, io.EOF) {
		r.note(err)
	}
	fd := int(dir.Fd())
	var buffer [256]byte
	for _, name := range names {
		// Not statx on the link, which some network file systems pass on to their servers.
		info, err := dirfd.ReadHeadAt(fd, name, buffer[:])
		if !r.note(err) {
			continue
		}
		if id, err := dirfd.MountIDIn(info); r.note(err) && wanted(id) {
			r.found = append(r.found, reference{use: "open file", link: t.dir + "/fd/" + name, mountID: id})
		}
		r.opaque = cmp.Or(r.opaque, opaqueUse(info, t.dir+"/fdinfo/"+name))
	}
	return r, limit > 0 && len(names) == limit
}

var registeredFiles = regexp.MustCompile(`(?m)^UserFiles:\s*[1-9]`)

// opaqueUse takes the start of a descriptor's fdinfo file, and says whether other files hide behind that descriptor.
func opaqueUse(head []byte, path string) string {
	if _, count, isSocket := bytes.Cut(head, []byte("\nscm_fds: ")); isSocket && !bytes.HasPrefix(count, []byte("0")) {
		return "descriptor in transit"
	}
	if bytes.Contains(head, []byte("\nSq")) || bytes.Contains(head, []byte("\nUserFiles:")) {
		if whole, _ := os.ReadFile(path); registeredFiles.Match(whole) { // a ring that has just been closed holds nothing
			return "files registered with io_uring"
		}
	}
	return ""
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
