package mountutil

import mount "k8s.io/mount-utils"

// MountInfo is one line of /proc/PID/mountinfo.
type MountInfo = mount.MountInfo

// MakeMountArgs returns the arguments for mount(8).
func MakeMountArgs(source, target, fstype string, options []string) (mountArgs []string) {
	return mount.MakeMountArgs(source, target, fstype, options)
}

// MakeMountArgsSensitive is MakeMountArgs, and also returns the arguments in a form that is safe to log.
func MakeMountArgsSensitive(source, target, fstype string, options, sensitiveOptions []string) (mountArgs []string, mountArgsLogStr string) {
	return mount.MakeMountArgsSensitive(source, target, fstype, options, sensitiveOptions)
}

// MakeMountArgsSensitiveWithMountFlags is MakeMountArgsSensitive with flags for mount(8).
func MakeMountArgsSensitiveWithMountFlags(source, target, fstype string, options, sensitiveOptions, mountFlags []string) (mountArgs []string, mountArgsLogStr string) {
	return mount.MakeMountArgsSensitiveWithMountFlags(source, target, fstype, options, sensitiveOptions, mountFlags)
}

// AddSystemdScope wraps a command so that it runs in a transient systemd scope.
func AddSystemdScope(systemdRunPath, mountName, command string, args []string) (string, []string) {
	return mount.AddSystemdScope(systemdRunPath, mountName, command, args)
}

// AddSystemdScopeSensitive is AddSystemdScope, and also wraps the form that is safe to log.
func AddSystemdScopeSensitive(systemdRunPath, mountName, command string, args []string, mountArgsLogStr string) (string, []string, string) {
	return mount.AddSystemdScopeSensitive(systemdRunPath, mountName, command, args, mountArgsLogStr)
}
