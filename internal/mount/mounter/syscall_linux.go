package mounter

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// directMount is a request that the system call serves with the same result as mount(8).
type directMount struct {
	request
	bind  bool
	flags uintptr
	data  string
}

// asDirectMount reports false for a request that needs mount(8).
func asDirectMount(r request) (directMount, bool) {
	call := directMount{request: r}
	unknownFlag := func(flag string) bool { return flag != "--no-canonicalize" }
	if !isLiteral(r.source) || !isLiteral(r.target) || slices.ContainsFunc(r.commandFlags, unknownFlag) {
		return call, false
	}
	options := r.allOptions()
	knownData, inMemory := dataOptions[r.fstype]
	if call.bind = slices.Contains(options, "bind"); call.bind {
		options, knownData = slices.DeleteFunc(options, func(o string) bool { return o == "bind" }), nil
	}
	var known bool
	call.flags, call.data, known = parseOptions(options, knownData)
	return call, known && (call.bind || inMemory) && !HasHelper("mount", r.fstype)
}

// isLiteral is false for what mount(8) would look up in fstab, or take for a flag or a tag such as LABEL=.
func isLiteral(argument string) bool {
	return argument != "" && argument[0] != '-' && (argument[0] == '/' || !strings.Contains(argument, "="))
}

// run changes nothing if it fails.
func (call directMount) run() error {
	if !call.bind {
		return unix.Mount(call.source, call.target, call.fstype, call.flags, call.data)
	}
	inherited, err := inheritedOptions(call.source)
	if err != nil {
		return err
	}
	inheritedFlags, _, _ := parseOptions(inherited, nil)
	if err := unix.Mount(call.source, call.target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if call.flags|inheritedFlags == 0 {
		return nil
	}
	// Two steps, as upstream's: the copies that propagate to the host stay writable, and the kubelet makes subPaths in them.
	if err := unix.Mount("", call.target, "", unix.MS_BIND|unix.MS_REMOUNT|call.flags|inheritedFlags, ""); err != nil {
		return errors.Join(err, undoBind(call.target))
	}
	return nil
}

// undoBind takes back a bind that was made a moment ago and could not be restricted.
// It is lazy, because a writable mount must not stay for the sake of a passing holder.
func undoBind(target string) error { return unix.Unmount(target, unix.MNT_DETACH) }

// helperDirs returns the directories in which libmount looks for helpers. Every unmount looks there, so it leaves out
// a second name of one directory, and the two old ones where the system has none. A helper may still be installed later.
var helperDirs = sync.OnceValue(func() []string {
	dirs := []string{"/usr/sbin/"}
	if target, _ := os.Readlink("/sbin"); target != "usr/sbin" && target != "/usr/sbin" {
		dirs = append(dirs, "/sbin/")
	}
	for _, old := range []string{"/sbin/fs.d/", "/sbin/fs/"} {
		if !errors.Is(unix.Access(old, unix.F_OK), unix.ENOENT) {
			dirs = append(dirs, old)
		}
	}
	return dirs
})

// hasUnmountHelperForASubtype reports whether some kind of FUSE mount has a program of its own, such as umount.fuse.sshfs.
func hasUnmountHelperForASubtype() bool {
	return slices.ContainsFunc(helperDirs(), func(dir string) bool {
		helpers, _ := filepath.Glob(dir + "umount.fuse.*") // the pattern is well formed
		return len(helpers) > 0
	})
}

// HasHelper reports whether libmount would hand the type to a program such as mount.nfs.
func HasHelper(command, fstype string) bool {
	if fstype == "" {
		return false
	}
	types := []string{fstype}
	if base, _, hasSubtype := strings.Cut(fstype, "."); hasSubtype {
		types = append(types, base)
	}
	for _, dir := range helperDirs() {
		for _, name := range types {
			if unix.Access(dir+command+"."+name, unix.F_OK) == nil {
				return true
			}
		}
	}
	return false
}
