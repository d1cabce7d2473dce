package mounter

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// flagOption is an option that mount(8) turns into a flag of the system call.
type flagOption struct {
	set, clear string
	flag       uintptr
	// inherited is statfs's bit for the flag, if a bind keeps it from its source when it is remounted.
	inherited int64
}

const stNoSymfollow = 0x2000

var flagOptions = []flagOption{
	{"ro", "rw", unix.MS_RDONLY, unix.ST_RDONLY},
	{"nosuid", "suid", unix.MS_NOSUID, unix.ST_NOSUID},
	{"nodev", "dev", unix.MS_NODEV, unix.ST_NODEV},
	{"noexec", "exec", unix.MS_NOEXEC, unix.ST_NOEXEC},
	{"nosymfollow", "symfollow", unix.MS_NOSYMFOLLOW, stNoSymfollow},
	{"noatime", "atime", unix.MS_NOATIME, unix.ST_NOATIME},
	{"nodiratime", "diratime", unix.MS_NODIRATIME, unix.ST_NODIRATIME},
	{"relatime", "norelatime", unix.MS_RELATIME, 0},
	{"strictatime", "nostrictatime", unix.MS_STRICTATIME, 0},
	{"sync", "async", unix.MS_SYNCHRONOUS, 0},
	{"lazytime", "nolazytime", unix.MS_LAZYTIME, 0},
}

// dataOptions holds, by type, the options that mount(8) hands to the kernel as they are.
var dataOptions = map[string][]string{
	"tmpfs": {"size", "nr_blocks", "nr_inodes", "mode", "uid", "gid", "huge", "noswap", "inode32", "inode64"},
	"ramfs": {"mode"},
}

// parseOptions turns options into the arguments of the system call. It reports false if it does not know one.
func parseOptions(options, knownData []string) (flags uintptr, data string, ok bool) {
	var passed []string
	for option := range strings.SplitSeq(strings.Join(options, ","), ",") {
		i := slices.IndexFunc(flagOptions, func(o flagOption) bool { return option == o.set || option == o.clear })
		switch {
		case option == "defaults", option == "" && len(options) == 0:
		case i >= 0 && option == flagOptions[i].set:
			flags |= flagOptions[i].flag
		case i >= 0:
			flags &^= flagOptions[i].flag
		case isPlainData(option, knownData):
			passed = append(passed, option)
		default:
			return 0, "", false
		}
	}
	return flags, strings.Join(passed, ","), true
}

func isPlainData(option string, known []string) bool {
	name, value, _ := strings.Cut(option, "=")
	if name == "uid" || name == "gid" {
		// mount(8) looks up a name.
		return slices.Contains(known, name) && value != "" && strings.Trim(value, "0123456789") == ""
	}
	return slices.Contains(known, name) && !strings.ContainsAny(value, "\"\x00")
}

// inheritedOptions returns the options of source's mount that a remount of its bind would otherwise drop.
func inheritedOptions(source string) ([]string, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(source, &st); err != nil {
		return nil, err
	}
	var options []string
	for _, o := range flagOptions {
		if int64(st.Flags)&o.inherited != 0 { //nolint:unconvert // its type differs between architectures
			options = append(options, o.set)
		}
	}
	return options, nil
}

// FlagsOf returns the flags among options, whether those are a caller's or a mount's in the table.
func FlagsOf(options ...string) uintptr {
	var flags []string
	for _, option := range mounttable.SplitOptions(strings.Join(options, ",")) {
		if _, _, known := parseOptions([]string{option}, nil); known {
			flags = append(flags, option)
		}
	}
	parsed, _, _ := parseOptions(flags, nil)
	return parsed
}

// FlagNames returns the options that set the flags.
func FlagNames(flags uintptr) (names []string) {
	for _, o := range flagOptions {
		if flags&o.flag != 0 {
			names = append(names, o.set)
		}
	}
	return names
}
