package reconstruct

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/loop"
	"github.com/unstick/unstick/internal/report"
)

// deviceMap is a pod's share of a block volume in the plugins directory: the bind of the device's node
// that has the pod's UID for its name, and the loop devices on that. Either may be gone.
type deviceMap struct {
	path string
	// published is where a CSI driver has put the device for this pod, if that exists.
	published string
	// staged is nil if only a loop device is left.
	staged *staged
	// volume is nil if the pod has no link for it.
	volume *volume
	loops  []podLoop
}

type podLoop struct {
	device loop.Device
	// lost says that its file is no longer at the map's path.
	lost    bool
	holders []report.Holder
}

func (p *pod) mapAt(path string, st *staged) *deviceMap {
	i := slices.IndexFunc(p.maps, func(m *deviceMap) bool { return m.path == path })
	if i < 0 {
		i, p.maps = len(p.maps), append(p.maps, &deviceMap{path: path, staged: st})
	}
	return p.maps[i]
}

func (s *survey) findMaps() {
	each := func(dir string, visit func(*pod)) {
		names, err := s.pluginsDir.list(dir)
		if err != nil {
			s.failedToRead(dir, err)
		}
		for _, name := range names {
			if p := s.podNamed(name); p != nil {
				visit(p)
			}
		}
	}
	for _, st := range s.staged {
		if !st.Block {
			continue
		}
		mapOf := func(p *pod) *deviceMap { return p.mapAt(at.Join(st.mapDir, string(p.UID)), st) }
		each(st.mapDir, func(p *pod) { mapOf(p) })
		if st.Plugin == csiPlugin {
			dir := s.csiBlockPath("publish", filepath.Base(st.dir))
			each(dir, func(p *pod) { mapOf(p).published = at.Join(dir, string(p.UID)) })
		}
	}
}

func (s *survey) readBlockVolume(p *pod, link string) *volume {
	v := newVolume(link)
	v.Block, v.State = true, Mounted
	if st, err := s.podsDir.lstat(link); err != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK {
		v.doubt = "it is not a link to a device"
		v.setUncertain(v.doubt)
		return v
	}
	device, err := at.StatTarget(link)
	var own *deviceMap
	for _, m := range p.maps {
		if m.staged.Plugin == v.Plugin && m.isFor(v, device) {
			own, m.volume, v.Staged = m, v, m.staged.Path
		}
	}
	switch {
	case err != nil || !device.IsDevice():
		v.setUncertain("its device is missing")
	case own == nil:
		v.setUncertain("its map file is missing")
	case s.sites[own.path].top() == nil:
		v.setUncertain("nothing is mounted on its map file")
	case strings.HasSuffix(s.sites[own.path].top().Root, "//deleted"):
		v.setUncertain("the device's node was removed")
	}
	switch v.Plugin {
	case csiPlugin:
		v.stagedDirs = []string{s.csiBlockPath(v.Name)}
		v.readMetadata(s.pluginsDir, s.csiBlockPath(v.Name, "data"))
	case localPlugin:
		v.stagedDirs = []string{at.Join(s.pluginsDir.Path, localBlockDir+"/"+v.Name)}
	}
	return v
}

// isFor goes by name where the plugin's directory has the volume's, and otherwise by the device.
func (m *deviceMap) isFor(v *volume, device at.Info) bool {
	if v.Plugin == csiPlugin || v.Plugin == localPlugin {
		return filepath.Base(m.staged.dir) == v.Name
	}
	mapped, err := at.Stat(unix.AT_FDCWD, m.path)
	return err == nil && mapped.IsDevice() && device.IsDevice() && mapped.Rdev == device.Rdev
}

func (s *survey) findLoops(ctx context.Context) {
	devices, err := loop.List()
	if err != nil {
		s.failedToRead("/sys/block", err)
	}
	for _, device := range devices {
		// Opening a device can delay its owner's detach, so only a candidate is asked.
		if device.Backing != "/" && s.asMapPath(device.Backing) == "" {
			continue
		}
		status, err := device.Status(ctx)
		if errors.Is(err, unix.ENXIO) || absent(err) {
			continue // it has just been detached
		}
		if err != nil && device.Backing != "/" {
			s.failedToRead(device.Path(), err)
		}
		if (err != nil || !s.tieLoop(device, status)) && device.Backing == "/" && !s.partial {
			s.loops = append(s.loops, device.Path())
		}
	}
}

// asMapPath returns where a map file would be under this root, which its attacher may have known by another path.
func (s *survey) asMapPath(path string) string {
	if !strings.Contains(path, "/"+devicesDir+"/") {
		return ""
	}
	if at.Within(path, s.pluginsDir.Path) {
		return path
	}
	if i := strings.LastIndex(path, "/plugins/"); i >= 0 {
		return at.Join(s.pluginsDir.Path, path[i+len("/plugins/"):])
	}
	return ""
}

// tieLoop gives the loop device to its pod, if it is certain whose it is.
func (s *survey) tieLoop(device loop.Device, status loop.Status) bool {
	candidates := []string{s.asMapPath(device.Backing), s.asMapPath(status.Name)}
	if uid, stamped := status.StampedName(); stamped && device.Backing == "/" {
		for _, st := range s.staged {
			if st.Block {
				candidates = append(candidates, at.Join(st.mapDir, uid))
			}
		}
	}
	for _, path := range candidates {
		// Anybody who attaches a loop chooses its name, and could lead out of the plugins directory.
		if path == "" || path != filepath.Clean(path) {
			continue
		}
		file, err := loop.Locate(path)
		if err != nil || !file.Owns(device, status) {
			continue
		}
		p := s.podNamed(filepath.Base(path))
		if p == nil {
			return false
		}
		m := p.mapAt(path, nil)
		l := podLoop{device: device, lost: device.Deleted || device.Backing == "/"}
		if node, err := at.StatTarget(device.Path()); err == nil && !s.partial && (l.lost || m.volume == nil) {
			l.holders = holders.OfDevice(node.Rdev)
		}
		m.loops = append(m.loops, l)
		return true
	}
	return false
}

// leaked returns the loop devices that the kubelet will not detach.
func (m *deviceMap) leaked() []podLoop {
	return slices.DeleteFunc(slices.Clone(m.loops), func(l podLoop) bool { return !l.lost && m.volume != nil })
}
