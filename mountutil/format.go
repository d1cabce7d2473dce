package mountutil

import (
	"k8s.io/utils/exec"

	"github.com/unstick/unstick/internal/blank"
)

// ErrNotBlank means that GuardFormat refused a disk in which blkid found nothing. GetDiskFormat wraps it.
// FormatAndMount keeps only its text, in a MountError of the type GetDiskFormatFailed.
var ErrNotBlank = blank.ErrNotBlank

// GuardFormat wraps the exec.Interface of a SafeFormatAndMount, which otherwise formats any disk in which blkid
// finds nothing. With it, GetDiskFormat and every FormatAndMount variant refuse a disk that cannot be read, or that
// shows what is left of an ext4 or XFS file system. The error says how to go on. A blank disk is formatted as before.
//
// With nil it wraps exec.New(). Only on Linux does upstream format with blkid's word, so elsewhere it changes nothing.
func GuardFormat(e exec.Interface) exec.Interface {
	if e == nil {
		e = exec.New()
	}
	return blank.Guard{Interface: e}
}
