// Package mountutil is a drop-in replacement for k8s.io/mount-utils whose cleanup always ends,
// and takes nobody else's mount or data with it. Change the import line and nothing else:
//
//	import mount "github.com/unstick/unstick/mountutil"
//
// All types but [Mounter], [SafeFormatAndMount] and its [Option] are aliases of upstream's, so values pass freely
// to code that still imports upstream.
// On other systems than Linux, upstream does the work.
//
// The additions replace what drivers write by hand:
//
//   - [EnsureMounted] and [MountContext] stage and publish, also by starting a FUSE daemon.
//   - [Stats], [Probe] and [Exists] ask about a volume that may be hung.
//   - [Cleanup] unpublishes and unstages, [Abort] cuts a connection, and [DeviceReleased] clears a detach.
package mountutil
