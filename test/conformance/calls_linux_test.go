package conformance_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	stocksubpath "k8s.io/kubernetes/pkg/volume/util/subpath"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
)

// call is a function or a method, with the part that the scene's path plays in it.
type call struct {
	// name starts with the function's.
	name string
	// in is where the path lies within the pod's directory, or beside it if that starts with "..".
	in  string
	run func(l library, s *scene) (value string, err error)
}

const (
	volumeDir  = "volumes/kubernetes.io~nfs/pv"
	subPathDir = "volume-subpaths/pv/app/0"
	stagingDir = "../../plugins/kubernetes.io/csi/pv/pv/globalmount"
	mapDir     = "../../plugins/kubernetes.io/csi/volumeDevices/pv/dev"
	mapFile    = mapDir + "/uid"
	// forceTimeout is long enough for a loaded machine to start umount(8).
	forceTimeout = 20 * time.Second
)

func none(err error) (string, error)                { return "", err }
func truth(value bool, err error) (string, error)   { return fmt.Sprint(value), err }
func paths(all []string, err error) (string, error) { return fmt.Sprint(len(all), " found"), err }

var calls = slices.Concat(mountCalls, queryCalls, subpathCalls, blockCalls)

// unbounded holds the calls that go on waiting for a hung server, as stock does, or wait for half a minute.
var unbounded = []string{"Mount from it", "MapDevice by bind", "PrepareSafeSubpath of it", "SafeMakeDir", "GetDeviceBindMountRefs in it"}

var mountCalls = []call{
	{"Mount on it", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Mounter.Mount(s.HostDir(), s.path, "", []string{"bind", "ro"}))
	}},
	{"Mount from it", stagingDir, func(l library, s *scene) (string, error) {
		target := s.MountPoint()
		err := l.Mounter.Mount(s.path, target, "", []string{"bind", "ro"})
		var access []string
		for _, m := range s.Mounts(target) {
			access = append(access, m.Options[:2])
		}
		return fmt.Sprint(access), err
	}},
	{"MountSensitive", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Mounter.MountSensitive("tmpfs", s.path, "tmpfs", nil, []string{"size=1m"}))
	}},
	{"MountSensitiveWithoutSystemd", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Mounter.MountSensitiveWithoutSystemd("tmpfs", s.path, "tmpfs", []string{"nofail"}, nil))
	}},
	{"MountSensitiveWithoutSystemdWithMountFlags", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.Mounter.MountSensitiveWithoutSystemdWithMountFlags(s.HostDir(), s.path, "", []string{"bind"}, nil, []string{"--no-canonicalize"}))
	}},
	{"NewSafeFormatAndMount, FormatAndMount", stagingDir, func(l library, s *scene) (string, error) {
		return none(l.NewSafeFormatAndMount(l.Mounter, exec.New()).FormatAndMount(s.Device(1), s.path, "ext2", nil))
	}},
	{"Unmount", volumeDir, func(l library, s *scene) (string, error) { return none(l.Mounter.Unmount(s.path)) }},
	{"UnmountWithForce", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.forcer().UnmountWithForce(s.path, forceTimeout))
	}},
	{"CleanupMountPoint", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.CleanupMountPoint(s.path, l.Mounter, true))
	}},
	{"CleanupMountWithForce", volumeDir, func(l library, s *scene) (string, error) {
		return none(l.CleanupMountWithForce(s.path, l.forcer(), false, forceTimeout))
	}},
}

// references gives the path a second mount point, where that can be had, and asks for it.
func references(l library, s *scene) (string, error) {
	if len(s.Mounts(s.path)) > 0 {
		s.bindAgain()
	}
	return paths(l.Mounter.GetMountRefs(s.path))
}

var queryCalls = []call{
	{"IsMountPoint", volumeDir, func(l library, s *scene) (string, error) { return truth(l.Mounter.IsMountPoint(s.path)) }},
	{"IsNotMountPoint", volumeDir, func(l library, s *scene) (string, error) { return truth(l.IsNotMountPoint(l.Mounter, s.path)) }},
	{"IsLikelyNotMountPoint", volumeDir, func(l library, s *scene) (string, error) {
		return truth(l.Mounter.IsLikelyNotMountPoint(s.path))
	}},
	{"PathExists", volumeDir, func(l library, s *scene) (string, error) { return truth(l.PathExists(s.path)) }},
	{"PathExists inside it", volumeDir, func(l library, s *scene) (string, error) { return truth(l.PathExists(s.path + "/db")) }},
	{"CanSafelySkipMountPointCheck", volumeDir, func(l library, _ *scene) (string, error) {
		return truth(l.Mounter.CanSafelySkipMountPointCheck(), nil)
	}},
	{"GetMountRefs of a staging path", stagingDir, references},
	{"GetMountRefs of a pod's volume", volumeDir, references},
	{"SearchMountPoints", stagingDir, func(l library, s *scene) (string, error) {
		if len(s.Mounts(s.path)) > 0 {
			s.bindAgain()
		}
		return paths(l.SearchMountPoints(s.path, "/proc/self/mountinfo"))
	}},
	{"GetDeviceNameFromMount", stagingDir, func(l library, s *scene) (string, error) {
		device, count, err := l.GetDeviceNameFromMount(l.Mounter, s.path)
		// The count of a name such as "tmpfs" includes the other scenes' mounts.
		return fmt.Sprint(device, " ", count > 0), err
	}},
	{"List", volumeDir, func(l library, s *scene) (string, error) { return s.listed(l.Mounter.List()) }},
	{"ListProcMounts", volumeDir, func(l library, s *scene) (string, error) { return s.listed(l.ListProcMounts("/proc/mounts")) }},
	{"ParseMountInfo", volumeDir, func(l library, s *scene) (string, error) {
		infos, err := l.ParseMountInfo("/proc/self/mountinfo")
		var lines []string
		for _, m := range infos {
			if strings.HasPrefix(m.MountPoint, s.path) {
				lines = append(lines, fmt.Sprint(m.Source, " ", m.FsType, " ", m.Root, m.MountOptions, optionNames(m.SuperOptions), len(m.OptionalFields)))
			}
		}
		return strings.Join(lines, "; "), err
	}},
}

func (s *scene) listed(points []mount.MountPoint, err error) (string, error) {
	var lines []string
	for _, p := range points {
		if strings.HasPrefix(p.Path, s.path) {
			lines = append(lines, fmt.Sprint(p.Device, " ", p.Type, " ", optionNames(p.Opts), p.Freq, p.Pass))
		}
	}
	return strings.Join(lines, "; "), err
}

// optionNames drops the values, some of which differ from one mount to the next.
func optionNames(options []string) (names []string) {
	for _, option := range options {
		name, _, _ := strings.Cut(option, "=")
		names = append(names, name)
	}
	return names
}

func prepare(l library, s *scene, name, volume string) (string, error) {
	target, _, err := l.Subpaths.PrepareSafeSubpath(stocksubpath.Subpath{
		Path: volume, VolumeName: name, VolumePath: volume, PodDir: s.pod, ContainerName: "app",
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprint(strings.TrimPrefix(target, s.pod+"/"), " has ", len(s.Mounts(target))), nil
}

const azureDisk = "/subscriptions/0/disks/d"

var subpathCalls = []call{
	{"PrepareSafeSubpath of it", volumeDir, func(l library, s *scene) (string, error) { return prepare(l, s, azureDisk, s.path) }},
	{"PrepareSafeSubpath on it", subPathDir, func(l library, s *scene) (string, error) { return prepare(l, s, "pv", s.HostDir()) }},
	{"CleanSubPaths", subPathDir, func(l library, s *scene) (string, error) { return none(l.Subpaths.CleanSubPaths(s.pod, "pv")) }},
	{"CleanSubPaths of a migrated disk", "volume-subpaths" + azureDisk + "/app/0", func(l library, s *scene) (string, error) {
		return none(l.Subpaths.CleanSubPaths(s.pod, azureDisk))
	}},
	{"SafeMakeDir", volumeDir, func(l library, s *scene) (string, error) { return none(l.Subpaths.SafeMakeDir("new", s.path, 0o755)) }},
}

var loopName = regexp.MustCompile(`[0-9]+$`)

func loop(device string, err error) (string, error) {
	return loopName.ReplaceAllString(device, "N"), err
}

var blockCalls = []call{
	{"MapDevice by bind", mapFile, func(l library, s *scene) (string, error) {
		return none(l.Blocks.MapDevice(s.Device(1), filepath.Dir(s.path), "uid", true))
	}},
	{"MapDevice by symlink", mapFile, func(l library, s *scene) (string, error) {
		return none(l.Blocks.MapDevice(s.Device(1), filepath.Dir(s.path), "uid", false))
	}},
	{"UnmapDevice by bind", mapFile, func(l library, s *scene) (string, error) {
		return none(l.Blocks.UnmapDevice(filepath.Dir(s.path), "uid", true))
	}},
	{"UnmapDevice by symlink", mapFile, func(l library, s *scene) (string, error) {
		return none(l.Blocks.UnmapDevice(filepath.Dir(s.path), "uid", false))
	}},
	{"RemoveMapPath", mapDir, func(l library, s *scene) (string, error) { return none(l.Blocks.RemoveMapPath(s.path)) }},
	{"IsSymlinkExist", mapFile, func(l library, s *scene) (string, error) { return truth(l.Blocks.IsSymlinkExist(s.path)) }},
	{"IsDeviceBindMountExist", mapFile, func(l library, s *scene) (string, error) {
		return truth(l.Blocks.IsDeviceBindMountExist(s.path))
	}},
	{"GetDeviceBindMountRefs in it", mapDir, func(l library, s *scene) (string, error) {
		return paths(l.Blocks.GetDeviceBindMountRefs("", s.path))
	}},
	{"GetDeviceBindMountRefs above it", mapFile, func(l library, s *scene) (string, error) {
		return paths(l.Blocks.GetDeviceBindMountRefs("", filepath.Dir(s.path)))
	}},
	{"FindGlobalMapPathUUIDFromPod", mapFile, func(l library, s *scene) (string, error) {
		link := s.Symlink(s.path, s.pod, "volumeDevices", "pv")
		return l.Blocks.FindGlobalMapPathUUIDFromPod(filepath.Join(s.Root, "plugins"), link, types.UID("uid"))
	}},
	{"AttachFileDevice", mapFile, func(l library, s *scene) (string, error) { return loop(l.Blocks.AttachFileDevice(s.path)) }},
	{"GetLoopDevice", mapFile, func(l library, s *scene) (string, error) { s.attach(); return loop(l.Blocks.GetLoopDevice(s.path)) }},
	{"DetachFileDevice", mapFile, func(l library, s *scene) (string, error) { s.attach(); return none(l.Blocks.DetachFileDevice(s.path)) }},
}
