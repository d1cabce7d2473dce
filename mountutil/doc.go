// Package mountutil is a drop-in replacement for k8s.io/mount-utils whose cleanup always ends,
// and takes nobody else's mount or data with it. Change the import line and nothing else:
//
//	import mount "github.com/unstick/unstick/mountutil"
//
// The types are aliases of upstream's, so values pass freely to code that still imports upstream.
// [Cleanup], [Probe], [Exists] and [DeviceReleased] are additions.
// On other systems than Linux, upstream does the work.
package mountutil
