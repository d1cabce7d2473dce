package survey

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/loop"
)

func (s *surveyor) findLoops(ctx context.Context) {
	devices, err := loop.List()
	if err != nil {
		s.failedToRead("/sys/block", err)
	}
	for _, device := range devices {
		l := Loop{Device: device.Path(), File: device.Backing, Lost: device.Deleted || device.Backing == LostPath}
		// Opening a device can delay its owner's detach, so only a candidate is asked.
		if l.File == LostPath || s.asMapPath(l.File) != "" {
			status, err := s.eng.Loops.Status(ctx, device)
			if errors.Is(err, unix.ENXIO) || Absent(err) {
				continue // it has just been detached
			}
			if err != nil && l.File != LostPath {
				s.failedToRead(l.Device, err)
			}
			l.Name, l.Dev, l.Ino = status.Name, status.Dev, status.Ino
			if err == nil && s.tieLoop(l, device, status) {
				continue
			}
		}
		switch {
		case s.Partial:
		case l.File == LostPath:
			s.UntiedLoops = append(s.UntiedLoops, l)
		case dirfd.Within(l.File, s.Root), dirfd.Within(l.File, s.PodsDir), dirfd.Within(l.File, s.PluginsDir):
			s.OtherLoops = append(s.OtherLoops, l)
		}
	}
	s.deduceOwners()
}

// asMapPath returns where a map file would be under this root, which its attacher may have known by another path.
func (s *surveyor) asMapPath(file string) string {
	const plugins = "/" + layout.PluginsDir + "/"
	if !strings.Contains(file, "/"+layout.DevicesDir+"/") {
		return ""
	}
	if dirfd.Within(file, s.PluginsDir) {
		return file
	}
	if i := strings.LastIndex(file, plugins); i >= 0 {
		return dirfd.Join(s.PluginsDir, file[i+len(plugins):])
	}
	return ""
}

// tieLoop gives the loop device to its pod, if its path or its stamp says whose it is.
func (s *surveyor) tieLoop(l Loop, device loop.Device, status loop.Status) bool {
	candidates := []string{s.asMapPath(device.Backing), s.asMapPath(status.Name)}
	if uid, stamped := status.StampedName(); stamped && device.Backing == LostPath {
		for _, st := range s.Staged {
			if st.Block {
				candidates = append(candidates, dirfd.Join(st.MapDir, uid))
			}
		}
	}
	for _, candidate := range candidates {
		// Anybody who attaches a loop chooses its name, and could lead out of the plugins directory.
		if candidate == "" || candidate != path.Clean(candidate) {
			continue
		}
		if file, err := s.eng.Loops.Locate(candidate); err != nil || !file.Owns(device, status) {
			continue
		}
		p := s.podNamed(path.Base(candidate))
		if p != nil {
			s.addLoop(s.mapAt(p, candidate, nil), l)
		}
		return p != nil
	}
	return false
}

func (s *surveyor) addLoop(m *Map, l Loop) {
	if node, err := dirfd.StatTarget(l.Device); err == nil && s.KnowsUsers() && (l.Lost || m.Volume == nil) {
		l.Holders = s.eng.Holders.OfDevice(node.Rdev)
	}
	m.Loops = append(m.Loops, l)
}

// vacancy is a pod's block volume that should have a loop device, and has none.
type vacancy struct {
	pod    *Pod
	volume *Volume
	staged *Staged
	file   string
	// node is the device's node, if the pod's link still leads to it.
	node *dirfd.Info
	fits []Loop
}

// deduceOwners deals with losetup's loops whose map files are gone. Such a loop keeps the first 63 bytes of the map
// file's path, which lack the pod's UID, and the inode of the device's node, which all the volume's pods share.
// It is certainly a pod's if both agree, that pod alone lacks a loop on the node, and no other loop fits that pod.
func (s *surveyor) deduceOwners() {
	if len(s.UntiedLoops) == 0 {
		return
	}
	vacancies := s.vacancies()
	takers := map[string]int{}
	for _, v := range vacancies {
		for _, l := range s.UntiedLoops {
			if l.Name != "" && strings.HasPrefix(v.file, l.Name) && (v.node == nil || v.node.Dev == l.Dev && v.node.Ino == l.Ino) {
				v.fits = append(v.fits, l)
				takers[l.Device]++
			}
		}
	}
	for _, v := range vacancies {
		// A name that ends before the plugins directory does could be another root's.
		if len(v.fits) != 1 || takers[v.fits[0].Device] != 1 || v.node == nil || !dirfd.Within(v.fits[0].Name, s.PluginsDir) {
			v.volume.MayOwn = v.fits
			continue
		}
		l, m := v.fits[0], s.mapAt(v.pod, v.file, v.staged)
		l.Deduced, m.Volume, v.volume.Map = true, v.volume, m
		s.addLoop(m, l)
		s.UntiedLoops = slices.DeleteFunc(s.UntiedLoops, func(other Loop) bool { return other.Device == l.Device })
	}
}

func (s *surveyor) vacancies() []*vacancy {
	byPath := map[string]*Staged{}
	for _, st := range s.Staged {
		byPath[st.Path] = st
	}
	var found []*vacancy
	for _, p := range s.Pods {
		for _, v := range p.Volumes {
			st := byPath[v.Staged]
			if !v.Block || st == nil {
				continue
			}
			file := dirfd.Join(st.MapDir, p.UID)
			if slices.ContainsFunc(p.Maps, func(m *Map) bool { return m.Path == file && len(m.Loops) > 0 }) {
				continue
			}
			vacant := &vacancy{pod: p, volume: v, staged: st, file: file}
			if node, err := dirfd.StatTarget(v.Path); err == nil && node.IsDevice() {
				vacant.node = &node
			}
			found = append(found, vacant)
		}
	}
	return found
}
