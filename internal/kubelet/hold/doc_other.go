//go:build !linux

// Package hold needs Linux.
package hold
