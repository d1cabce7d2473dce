package conformance_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// difference is a row of the manual's table, with the cells of the matrix that show it.
type difference struct {
	when, stock, ours string
	cells             []cells
}

// cells holds how our outcome starts, for each of the calls on each of the states. Both lists are separated by "; ".
type cells struct{ calls, states, outcome string }

const (
	subPathCleanups = "CleanSubPaths; CleanSubPaths of a migrated disk"
	cleanups        = "CleanupMountPoint; CleanupMountWithForce; " + subPathCleanups
	erring          = "dead; stale; shut-down XFS; another user's FUSE"
	otherDirs       = "healthy; stacked; nested; escaped name; deleted source; slow; hung; " + erring + "; dead behind its cache; shut-down ext4; read-only after errors"
	gone            = "ok; mounts: 0, gone"
	prepared        = "volume-subpaths/pv/app/0 has 1, ok"
)

// differences is the one list of what we do otherwise than stock, on purpose.
var differences = []difference{
	{"a cleanup of stacked or nested mounts", "an error", "all go in one call", []cells{
		{cleanups, "stacked; nested", gone},
	}},
	{"a cleanup or `Unmount` of a hung mount", "hangs", "it goes; a FUSE daemon's last mount after 2 minutes, with `ErrPending` until then", []cells{
		{cleanups, "hung", gone},
		{"Unmount; UnmountWithForce", "hung", "ok; mounts: 0"},
	}},
	{"a cleanup of a dangling symlink, or of one in place of a subPath", "leaves the first, and unmounts what the second leads to", "removes the link and nothing else", []cells{
		{subPathCleanups, "symlink", "ok; mounts: 1, gone"},
		{cleanups + "; UnmapDevice by bind", "dangling symlink", gone},
	}},
	{"a subPath is in use, and has neither a disk of its own nor a server that answers", "busy", "it goes", []cells{
		{subPathCleanups, "busy", gone},
	}},
	{"a path to remove is empty or relative, or a name leads out of its directory", "tried", "an error", []cells{
		{"CleanupMountPoint of an empty path; CleanupMountPoint of a relative path; RemoveMapPath of a relative path; " +
			"UnmapDevice of a name that leads out; CleanSubPaths of a name that leads out", "healthy", "error; mounts: 1"},
	}},
	{"`IsMountPoint` of shut-down ext4, or of a dead mount whose attributes are cached", "true", "an error that `IsCorruptedMnt` accepts", []cells{
		{"IsMountPoint", "shut-down ext4; dead behind its cache", "false, corrupted"},
		{"IsNotMountPoint", "shut-down ext4; dead behind its cache", "true, corrupted"},
	}},
	{"a query about a hung mount point", "hangs", "the mount table's answer, within 2 s", []cells{
		{"IsMountPoint; PathExists", "hung", "true, ok"},
		{"IsNotMountPoint", "hung", "false, ok"},
		{"GetMountRefs of a staging path; GetMountRefs of a pod's volume", "hung", "1 found, ok"},
		{"GetDeviceNameFromMount", "hung", "faults true, ok"},
	}},
	{"`PathExists` inside a hung mount", "hangs", "true and a timeout, after 20 s", []cells{
		{"PathExists inside it", "hung", "true, error"},
	}},
	{"`GetMountRefs` of a dead volume in a pod's directory", "none", "its references, by which the kubelet finds the staged mount", []cells{
		{"GetMountRefs of a pod's volume", erring, "1 found, ok"},
	}},
	{"a name in the mount table has a space", "`a\\040name`", "`a name`", []cells{
		{"List; ListProcMounts; ParseMountInfo; GetDeviceNameFromMount", "escaped name", "a name "},
	}},
	{"a read-only bind of a dead source", "an error, and a writable mount stays", "the error, and no mount", []cells{
		{"Mount from it", "dead; stale; dead behind its cache", "[], corrupted"},
	}},
	{"a read-only bind of a `nosymfollow` source", "loses the flag", "keeps it", []cells{
		{"Mount of a nosymfollow source", "healthy", "true"},
	}},
	{"a mount helper prints a sensitive option", "logged and returned", "masked, and only returned", []cells{
		{"MountSensitive with a helper that repeats a secret", "healthy", "repeated: false, error"},
	}},
	{"a subPath's mount point has the wrong type, or stacked or hung mounts", "an error, a hang, or it is used as it is", "cleared, and bound once", []cells{
		{"PrepareSafeSubpath on it", "file; device; deleted source; symlink; dangling symlink; stacked; hung", prepared},
	}},
	{"a subPath is its whole volume, which is one file", "an error", "bound", []cells{
		{"PrepareSafeSubpath of it", "file; device", "volume-subpaths/subscriptions/0/disks/d/app/0 has 1, ok"},
	}},
	{"a stray file among the subPaths", "an error", "removed", []cells{
		{"CleanSubPaths; CleanSubPaths of a migrated disk", "below a file", gone},
	}},
	{"`RemoveMapPath` or `UnmapDevice` meets some other mount", "an error; the first deletes the mount's files", "it is unmounted, unless it is busy", []cells{
		{"RemoveMapPath; UnmapDevice by bind", otherDirs, gone},
		{"RemoveMapPath; UnmapDevice by bind", "busy", "target is busy; mounts: 1"},
	}},
	{"`MapDevice` by bind finds a symlink", "follows it", "replaces it", []cells{
		{"MapDevice by bind", "dangling symlink", "ok; mounts: 1"},
		{"MapDevice by bind", "symlink", "ok; mounts: 2"},
	}},
	{"`GetDeviceBindMountRefs` with a mapped device", "misses it", "finds it", []cells{
		{"GetDeviceBindMountRefs above it", "device", "1 found, ok"},
	}},
	{"a look for a link, map file or loop device meets a dead or hung mount", "an error or a hang", "there is none", []cells{
		{"IsSymlinkExist; IsDeviceBindMountExist", "dead; stale; hung", "false, ok"},
		{"UnmapDevice by symlink", "dead; stale; hung", "ok; mounts: 1"},
		{"GetLoopDevice", erring + "; hung", "device not found"},
		{"DetachFileDevice", erring + "; hung", "ok; mounts: 1"},
		{"AttachFileDevice", "hung", "error; mounts: 1"},
		{"FindGlobalMapPathUUIDFromPod", erring + "; hung; dead behind its cache", "ok; mounts: 1"},
	}},
}

func split(list string) []string { return strings.Split(list, "; ") }

// expected returns how our outcome must start, if it is meant to differ from stock's.
func expected(c call, st state) (outcome string, deliberate bool) {
	for _, d := range differences {
		for _, some := range d.cells {
			if slices.Contains(split(some.calls), c.name) && slices.Contains(split(some.states), st.name) {
				return some.outcome, true
			}
		}
	}
	return "", false
}

func TestEachDifferenceNamesCellsOfTheMatrix(t *testing.T) {
	for _, d := range differences {
		require.NotEmpty(t, d.cells, d.when)
		for _, some := range d.cells {
			for _, name := range split(some.calls) {
				named := func(c call) bool { return c.name == name }
				assert.True(t, slices.ContainsFunc(calls, named) || slices.ContainsFunc(oddInputs, named) && some.states == healthy.name, name)
			}
			for _, name := range split(some.states) {
				assert.True(t, slices.ContainsFunc(states, func(st state) bool { return st.name == name }), name)
			}
		}
	}
}

func TestTheManualListsExactlyTheseDifferences(t *testing.T) {
	manual, err := os.ReadFile("../../docs/csi-drivers.md")
	require.NoError(t, err)
	_, table, found := strings.Cut(string(manual), "| when | upstream | unstick |\n| --- | --- | --- |\n")
	require.True(t, found, "the manual has no table of differences")
	table, _, _ = strings.Cut(table, "\n\n")

	var rows []string
	for _, d := range differences {
		rows = append(rows, "| "+d.when+" | "+d.stock+" | "+d.ours+" |")
	}
	assert.Equal(t, strings.Join(rows, "\n"), strings.TrimSpace(table))
}
