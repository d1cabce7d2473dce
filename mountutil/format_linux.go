package mountutil

// GetDiskFormat returns the type of the file system on a disk, or "" if the disk is blank.
// A disk that may hold data although blkid finds none gives ErrNotBlank.
func (m *SafeFormatAndMount) GetDiskFormat(disk string) (string, error) {
	return m.guarded().GetDiskFormat(disk)
}
