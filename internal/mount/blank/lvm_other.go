//go:build !linux

package blank

func isLogicalVolume(string) bool { return false }
