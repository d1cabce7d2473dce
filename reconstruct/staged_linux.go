package reconstruct

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
)

type staged struct {
	Staged
	// dir is the directory that the kubelet made for the volume: Path or, for CSI, the one with the metadata.
	dir string
	// mapDir holds a block volume's map files.
	mapDir string
	birth  birth
}

// stagedLayout says where a plugin keeps its node-wide directories, within the plugins directory.
type stagedLayout struct {
	plugin, pattern string
	block           bool
}

var stagedLayouts = []stagedLayout{
	// Only by the length of the hash, because some drivers keep their own state beside it.
	{plugin: csiPlugin, pattern: csiPlugin + "/*/" + strings.Repeat("[0-9a-f]", 64)},
	{plugin: csiPlugin, pattern: csiPlugin + "/pv/*"},
	{plugin: iscsiPlugin, pattern: iscsiPlugin + "/iface-*/*"},
	{plugin: fcPlugin, pattern: fcPlugin + "/*"},
	{plugin: localPlugin, pattern: localPlugin + "/mounts/*"},
	{plugin: "kubernetes.io/flexvolume", pattern: "kubernetes.io/flexvolume/*/*/mounts/*"},
	{plugin: csiPlugin, pattern: csiBlockDir + "/*", block: true},
	{plugin: iscsiPlugin, pattern: iscsiPlugin + "/" + devicesDir + "/iface-*/*", block: true},
	{plugin: fcPlugin, pattern: fcPlugin + "/" + devicesDir + "/*", block: true},
	{plugin: localPlugin, pattern: localBlockDir + "/*", block: true},
}

// mistakes reports whether a match of the pattern is a part of the block volumes' layout instead.
func (l stagedLayout) mistakes(parent, name string) bool {
	if l.block {
		return l.plugin == csiPlugin && (name == "publish" || name == "staging")
	}
	return l.plugin == fcPlugin && name == devicesDir || strings.HasSuffix(parent, "/"+csiBlockDir)
}

func (s *survey) findStaged() {
	for _, layout := range stagedLayouts {
		if s.partial && layout.plugin == csiPlugin && !layout.block {
			continue // there can be hundreds, and a pod's metadata leads to its own
		}
		for _, dir := range s.pluginsDir.glob(layout.pattern, s.failedToRead) {
			parent, name := at.Split(dir)
			born, err := s.pluginsDir.birthOf(dir)
			if layout.mistakes(parent, name) || absent(err) || errors.Is(err, unix.ENOTDIR) {
				continue
			}
			if err != nil {
				// A mount hides the directory's age, which is at least that of its parent's last change.
				born.time = time.Now()
				if st, err := s.pluginsDir.lstat(parent); err == nil {
					born.time = time.Unix(st.Mtim.Unix())
				}
			}
			st := &staged{Staged: Staged{Plugin: layout.plugin, Path: dir, Block: layout.block}, dir: dir, birth: born}
			switch {
			case layout.block && layout.plugin == csiPlugin:
				st.Path, st.mapDir = s.csiBlockPath("staging", name), at.Join(dir, "dev")
			case layout.block:
				st.mapDir = dir
			case layout.plugin == csiPlugin:
				st.Path = at.Join(dir, csiStageName)
			}
			s.staged = append(s.staged, st)
		}
	}
}

func (s *survey) csiBlockPath(parts ...string) string {
	return at.Join(s.pluginsDir.Path, csiBlockDir+"/"+strings.Join(parts, "/"))
}

func (st *staged) metadataDir() string {
	if st.Block {
		return at.Join(st.dir, "data")
	}
	return st.dir
}

func (s *survey) judgeStaged(st *staged) {
	st.State, st.Reason = s.sites[st.Path].state()
	if st.Block && s.sites[st.Path] == nil {
		st.State, st.Reason = Plain, ""
	}
	if st.Plugin == csiPlugin {
		var v volume
		if _, ok := v.readMetadata(s.pluginsDir, st.metadataDir()); !ok {
			st.State, st.Reason = Uncertain, v.Reason
		}
		st.Driver = v.Driver
	}
}

// tieStaged finds each staged mount's pods: by their metadata, by their map files, and by what they have bound.
func (s *survey) tieStaged() {
	byDir := map[string]*staged{}
	s.stagedByDir = byDir
	bySource := map[mounttable.Place][]*staged{}
	for _, st := range s.staged {
		if !s.partial {
			s.judgeStaged(st)
		}
		byDir[st.dir] = st
		if site := s.sites[st.Path]; site != nil {
			source := mounttable.Place{Device: site.first().Device, Path: site.first().Root}
			bySource[source] = append(bySource[source], st)
		}
	}
	for _, p := range s.sortedPods() {
		use := func(st *staged) {
			if st != nil && (len(st.Pods) == 0 || st.Pods[len(st.Pods)-1] != p.UID) {
				st.Pods = append(st.Pods, p.UID)
			}
		}
		for _, m := range p.maps {
			use(m.staged)
		}
		for _, site := range p.sites {
			for _, st := range boundFrom(site, bySource) {
				use(st)
			}
		}
		for _, v := range p.volumes {
			for _, dir := range v.stagedDirs {
				use(byDir[dir])
			}
			s.tieVolume(v, byDir, bySource)
		}
	}
}

func (s *survey) tieVolume(v *volume, byDir map[string]*staged, bySource map[mounttable.Place][]*staged) {
	if dir := v.stagedIn(s.pluginsDir); byDir[dir] != nil {
		v.Staged = byDir[dir].Path
	} else if dir != "" && v.Plugin == csiPlugin && !v.Block {
		v.Staged = at.Join(dir, csiStageName)
	}
	// Readable metadata has the last word: two volumes can show the same directory.
	if v.Staged != "" || v.Driver != "" || v.point.site == nil {
		return
	}
	for _, st := range boundFrom(v.point.site, bySource) {
		if st.Plugin == v.Plugin {
			v.Staged = st.Path
		}
	}
}

// boundFrom returns the staged mounts that show the site's directory or, failing that, the nearest one above it.
// Another directory of the same share does not count.
func boundFrom(site *site, bySource map[mounttable.Place][]*staged) []*staged {
	source := mounttable.Place{Device: site.first().Device, Path: site.first().Root}
	for len(bySource[source]) == 0 && len(source.Path) > 1 && source.Path[0] == '/' {
		source.Path, _ = at.Split(source.Path)
	}
	return bySource[source]
}
