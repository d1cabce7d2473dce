package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func (s *scene) relative(path string) string {
	dir, err := os.Getwd()
	s.Must(err)
	relative, err := filepath.Rel(dir, path)
	s.Must(err)
	return relative
}

// oddInputs are calls whose arguments matter, and not the state. They are made on a healthy volume.
var oddInputs = []call{
	{"CleanupMountPoint of an empty path", volumeDir, func(l library, _ *scene) (string, error) {
		return none(l.CleanupMountPoint("", l.Mounter, true))
	}},
	{"CleanupMountPoint of a relative path", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.CleanupMountPoint(s.relative(s.path), l.Mounter, true))
	}},
	{"RemoveMapPath of a relative path", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Blocks.RemoveMapPath(s.relative(s.Mkdir(s.pod, "maps"))))
	}},
	{"UnmapDevice of a name that leads out", volumeDir, func(l library, s *scene) (string, error) {
		s.Symlink("device", s.pod, "link")
		return none(l.Blocks.UnmapDevice(s.Mkdir(s.pod, "maps"), "../link", false))
	}},
	{"CleanSubPaths of a name that leads out", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Subpaths.CleanSubPaths(s.pod, "../volumes"))
	}},
	{"CleanSubPaths of a name that leads nowhere", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Subpaths.CleanSubPaths(s.pod, "[datastore] a/../../d.vmdk"))
	}},
	{"CleanSubPaths of a disk without subPaths", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Subpaths.CleanSubPaths(s.pod, azureDisk))
	}},
	{"PrepareSafeSubpath of a relative hostPath", volumeDir, func(l library, s *scene) (string, error) {
		return prepare(l, s, "pv", s.relative(s.path))
	}},
	{"GetDeviceBindMountRefs of an empty path", volumeDir, func(l library, _ *scene) (string, error) {
		return paths(l.Blocks.GetDeviceBindMountRefs("", ""))
	}},
	{"GetMountRefs of an empty path", volumeDir, func(l library, _ *scene) (string, error) { return paths(l.Mounter.GetMountRefs("")) }},
	{"IsMountPoint of a relative path", volumeDir, func(l library, s *scene) (string, error) {
		return truth(l.Mounter.IsMountPoint(s.relative(s.path)))
	}},
	{"IsMountPoint of the root", volumeDir, func(l library, _ *scene) (string, error) { return truth(l.Mounter.IsMountPoint("/")) }},
	{"PathExists of an empty path", volumeDir, func(l library, _ *scene) (string, error) { return truth(l.PathExists("")) }},
	{"Mount of a nosymfollow source", volumeDir, func(l library, s *scene) (string, error) {
		source, target := s.Mount("tmpfs", "tmpfs", unix.MS_NOSYMFOLLOW, "", s.Host, "source"), s.MountPoint()
		s.Must(l.Mounter.Mount(source, target, "", []string{"bind", "ro"}))
		return fmt.Sprint(strings.Contains(s.Mounts(target)[0].Options, "nosymfollow")), nil
	}},
	{"MountSensitive with a helper that repeats a secret", volumeDir, func(l library, s *scene) (string, error) {
		// mount(8) repeats a type that it does not know, which here is also the password.
		err := l.Mounter.MountSensitive("none", s.path, "hunter2", nil, []string{"password=hunter2"})
		_, output, _ := strings.Cut(fmt.Sprint(err), "\nOutput: ")
		return fmt.Sprint("repeated: ", strings.Contains(output, "hunter2")), err
	}},
}
