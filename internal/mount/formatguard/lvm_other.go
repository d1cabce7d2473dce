//go:build !linux

package formatguard

func isLogicalVolume(string) bool { return false }
