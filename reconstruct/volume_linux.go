package reconstruct

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/voldata"
)

type volume struct {
	Volume
	// dir is the volume's entry in its plugin's directory. Only for a CSI file system is that not Path.
	dir   string
	point mountPoint
	// stagedDirs are where the volume's staged directory would be, if its name or metadata tells.
	stagedDirs []string
	// doubt says why it is not known whether the driver must still be called.
	doubt string
	// extra holds the entries of a CSI volume's directory that are not the kubelet's.
	extra []string
}

func newVolume(dir string) *volume {
	pluginDir, name := at.Split(dir)
	_, plugin := at.Split(pluginDir)
	return &volume{Volume: Volume{Name: name, Plugin: pluginOf(plugin), Path: dir}, dir: dir}
}

func (v *volume) setUncertain(reason string) { v.State, v.Reason = Uncertain, reason }

func (s *survey) readVolume(dir string) *volume {
	v := newVolume(dir)
	switch {
	case isEphemeral(v.Plugin):
		s.readEphemeral(v)
	case v.Plugin == csiPlugin:
		s.readCSI(v)
	default:
		v.point = s.readMountPoint(dir)
		v.State, v.Reason = v.point.state()
	}
	if v.Plugin == localPlugin {
		v.stagedDirs = []string{at.Join(s.pluginsDir.Path, localPlugin+"/mounts/"+v.Name)}
	}
	return v
}

func (s *survey) readEphemeral(v *volume) {
	v.point = mountPoint{path: v.Path, site: s.sites[v.Path]}
	if v.point.site != nil || ephemeralPlugins[v.Plugin] {
		v.State, v.Reason = v.point.state()
		return
	}
	v.State = Plain
	if _, err := s.podsDir.hasEntries(v.Path); err != nil {
		v.setUncertain("it cannot be read: " + err.Error())
	}
}

func (s *survey) readCSI(v *volume) {
	v.Path = at.Join(v.dir, csiMountName)
	names, err := s.podsDir.list(v.dir)
	if err != nil {
		v.doubt = "its directory cannot be read: " + err.Error()
		v.setUncertain(v.doubt)
		return
	}
	v.extra = slices.DeleteFunc(names, func(name string) bool { return name == csiMountName || name == voldata.FileName })
	v.point = s.readMountPoint(v.Path)
	v.State, v.Reason = v.point.state()
	csi := at.Join(s.pluginsDir.Path, csiPlugin)
	// Before Kubernetes 1.24, a volume was staged under its PersistentVolume's name.
	v.stagedDirs = []string{at.Join(csi, "pv/"+v.Name)}
	if data, ok := v.readMetadata(s.podsDir, v.dir); ok {
		v.stagedDirs = append(v.stagedDirs, at.Join(csi, data.StagedDir()))
	}
}

func (v *volume) readMetadata(a area, dir string) (voldata.Data, bool) {
	content, err := a.read(at.Join(dir, voldata.FileName), voldata.MaxSize+1)
	switch {
	case absent(err):
		v.setUncertain(voldata.FileName + " is missing")
		return voldata.Data{}, false
	case err != nil:
		v.doubt = voldata.FileName + " cannot be read: " + err.Error()
		v.setUncertain(v.doubt)
		return voldata.Data{}, false
	}
	data, err := voldata.Parse(content)
	if err != nil {
		v.setUncertain(voldata.FileName + " is of no use: " + report.Quote(err.Error()))
		if len(content) > voldata.MaxSize {
			v.doubt = v.Reason // the kubelet did not write that
		}
	}
	v.Driver = data.Driver
	return data, err == nil
}

// stagedIn returns the volume's staged directory, or "". One that cannot be looked for counts as there.
func (v *volume) stagedIn(plugins area) string {
	for _, dir := range v.stagedDirs {
		if _, err := plugins.lstat(dir); !absent(err) && !errors.Is(err, unix.ENAMETOOLONG) {
			return dir
		}
	}
	return ""
}
