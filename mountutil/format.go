package mountutil

import (
	"time"

	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/unstick/unstick/internal/mount/formatguard"
)

// ErrNotBlank means that a disk in which blkid found nothing may hold data, and was not formatted. GetDiskFormat wraps it.
// FormatAndMount keeps only its text, in a MountError of the type GetDiskFormatFailed.
var ErrNotBlank = formatguard.ErrNotBlank

// SafeFormatAndMount formats a blank disk before it mounts it. It has upstream's fields, the embedded Interface
// and Exec, and may be built by a literal.
//
// Upstream's formats any disk in which blkid finds nothing. This one refuses a disk that is missing or cannot be read,
// or that shows what is left of an ext4, XFS or btrfs file system, and says how to go on. It accepts such traces
// after wipefs, on an LVM volume, and after AssumeNew. A fake Exec sees upstream's calls.
//
// A pointer m converts to upstream's type, which has no guard, as (*upstream.SafeFormatAndMount)(m), and back likewise.
type SafeFormatAndMount mount.SafeFormatAndMount

// Option adjusts NewSafeFormatAndMount.
type Option func(*SafeFormatAndMount)

// NewSafeFormatAndMount returns a mounter that formats a blank disk before it mounts it.
func NewSafeFormatAndMount(mounter Interface, exec exec.Interface, opts ...Option) *SafeFormatAndMount {
	m := &SafeFormatAndMount{Interface: mounter, Exec: exec}
	for _, opt := range opts {
		opt(m)
	}
	return m
}

// WithMaxConcurrentFormat lets n formats run at once. One that takes longer than timeout no longer counts.
func WithMaxConcurrentFormat(n int, timeout time.Duration) Option {
	return func(m *SafeFormatAndMount) { mount.WithMaxConcurrentFormat(n, timeout)((*mount.SafeFormatAndMount)(m)) }
}

// AssumeNew returns a copy of m for a volume that is known never to have held data, on storage that is reused without
// being zeroed. The copy formats over the traces of an earlier file system. It still keeps an intact one,
// refuses a disk that cannot be read, and counts towards m's limit on concurrent formats.
func (m *SafeFormatAndMount) AssumeNew() *SafeFormatAndMount {
	guard := formatguard.Around(m.Exec)
	guard.IsNew = true
	copied := *m
	copied.Exec = guard
	return &copied
}

// guarded returns a copy, because callers read and replace Exec.
func (m *SafeFormatAndMount) guarded() *mount.SafeFormatAndMount {
	copied := mount.SafeFormatAndMount(*m)
	copied.Exec = formatguard.Around(m.Exec)
	return &copied
}

// FormatAndMount formats the disk at source if it is blank and the options lack "ro", and mounts it on target.
// The options are logged, so they must hold no secret.
func (m *SafeFormatAndMount) FormatAndMount(source, target, fstype string, options []string) error {
	return m.guarded().FormatAndMount(source, target, fstype, options)
}

// FormatAndMountSensitive is FormatAndMount with further options that are not logged.
func (m *SafeFormatAndMount) FormatAndMountSensitive(source, target, fstype string, options, sensitiveOptions []string) error {
	return m.guarded().FormatAndMountSensitive(source, target, fstype, options, sensitiveOptions)
}

// FormatAndMountSensitiveWithFormatOptions is FormatAndMountSensitive with arguments for mkfs, which are not checked.
func (m *SafeFormatAndMount) FormatAndMountSensitiveWithFormatOptions(source, target, fstype string, options, sensitiveOptions, formatOptions []string) error {
	return m.guarded().FormatAndMountSensitiveWithFormatOptions(source, target, fstype, options, sensitiveOptions, formatOptions)
}

// GuardFormat gives the guard of SafeFormatAndMount to code that uses upstream's type: pass the result as its Exec.
// It checks every disk, even where e is a fake.
//
// With nil it wraps exec.New(). Only on Linux does upstream format with blkid's word, so elsewhere it changes nothing.
func GuardFormat(e exec.Interface) exec.Interface {
	if e == nil {
		e = exec.New()
	}
	guard := formatguard.Around(e)
	guard.Always = true
	return guard
}
