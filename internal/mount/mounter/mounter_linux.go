// Package mounter implements the Interface of k8s.io/mount-utils: by system call where
// the result is the same, and through mount(8) and umount(8) everywhere else.
package mounter

import (
	"slices"
	"strings"

	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Config says how a Mounter mounts. The zero value is WithoutSystemd("").
// It has no exported field or method, since mountutil.Mounter embeds it.
type Config struct {
	// mounterPath is a program that is run in front of mount(8) for network file systems.
	mounterPath string
	// systemd runs mount(8) in a transient scope, so that a FUSE daemon outlives the caller's service.
	systemd bool
	// commandsOnly never replaces mount(8) or umount(8) with a system call.
	commandsOnly bool
}

// WithSystemd is the Config of mountutil.New.
func WithSystemd(mounterPath string) Config { return Config{mounterPath: mounterPath, systemd: true} }

// WithoutSystemd is the Config of mountutil.NewWithoutSystemd.
func WithoutSystemd(mounterPath string) Config { return Config{mounterPath: mounterPath} }

// CommandsOnly is the Config of mountutil.NewExec.
func CommandsOnly(mounterPath string) Config {
	return Config{mounterPath: mounterPath, systemd: true, commandsOnly: true}
}

// MayRunWrappers reports whether m is foreign, or was made to run whatever programs are called mount and umount.
func MayRunWrappers(m mount.Interface) bool {
	config, own := Own(m)
	return !own || config.commandsOnly
}

// Mounter mounts and unmounts on Linux.
type Mounter struct {
	Engine *engine.Engine
	Config Config
}

var _ mount.MounterForceUnmounter = (*Mounter)(nil)

func (m *Mounter) commandsOnly() bool {
	return m.Config.commandsOnly || m.Engine.CommandsOnly()
}

// Mount mounts source on target. The options must hold no secret, since they are logged.
func (m *Mounter) Mount(source, target, fstype string, options []string) error {
	return m.MountSensitive(source, target, fstype, options, nil)
}

// MountSensitive is Mount with further options that never reach a log or an error.
func (m *Mounter) MountSensitive(source, target, fstype string, options, sensitiveOptions []string) error {
	return m.mount(request{source: source, target: target, fstype: fstype, options: options, sensitive: sensitiveOptions, systemd: m.Config.systemd})
}

// MountSensitiveWithoutSystemd is MountSensitive without a systemd scope.
func (m *Mounter) MountSensitiveWithoutSystemd(source, target, fstype string, options, sensitiveOptions []string) error {
	return m.MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype, options, sensitiveOptions, nil)
}

// MountSensitiveWithoutSystemdWithMountFlags is MountSensitiveWithoutSystemd with flags for mount(8).
func (m *Mounter) MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype string, options, sensitiveOptions, mountFlags []string) error {
	return m.mount(request{source: source, target: target, fstype: fstype, options: options, sensitive: sensitiveOptions, commandFlags: mountFlags})
}

// request is the arguments of one mount.
type request struct {
	source, target, fstype string
	options, sensitive     []string
	commandFlags           []string
	systemd                bool
}

func (r request) allOptions() []string { return slices.Concat(r.options, r.sensitive) }

func (m *Mounter) mount(r request) error {
	fstype := r.fstype
	if slices.Contains(r.options, "bind") {
		fstype = mounttable.Bind
	} else if strings.HasPrefix(fstype, "fuse") && hasUnmountHelperForASubtype() {
		fstype = "" // only the table has the subtype
	}
	err := m.Engine.Mounts.Remember(r.target, fstype, func() error { return m.mountOrView(r) })
	reusesAMount := func(option string) bool { return slices.Contains([]string{"bind", "rbind", "move", "remount"}, option) }
	if err == nil && !slices.ContainsFunc(mounttable.SplitOptions(strings.Join(r.allOptions(), ",")), reusesAMount) {
		m.Engine.Mounts.NoteMade(r.target)
	}
	return err
}

// mountOrView falls back to a read-only view of a disk that is writable elsewhere: see Attempt.Make.
func (m *Mounter) mountOrView(r request) error {
	attempt := Attempt{Source: r.source, Target: r.target, Options: r.options, Sensitive: r.sensitive}
	return attempt.Make(m.Engine, func(options, sensitive []string) error {
		r.options, r.sensitive = options, sensitive
		return m.mountOnce(r)
	})
}

func (m *Mounter) mountOnce(r request) error {
	var direct error
	if call, ok := asDirectMount(r); ok && !m.commandsOnly() {
		if direct = call.run(); direct == nil {
			klog.Background().V(4).Info("Mounted", "source", r.source, "target", r.target, "fsType", r.fstype, "options", r.options)
			return nil
		}
		// Nothing has changed. mount(8) has retries of its own, and the wording that drivers match.
	}
	if slices.Contains(r.allOptions(), "bind") {
		return bindByCommand(r, direct)
	}
	if slices.Contains([]string{"ceph", "cifs", "glusterfs", "nfs"}, r.fstype) {
		return runMount(r, m.Config.mounterPath, direct)
	}
	return runMount(r, "", direct)
}
