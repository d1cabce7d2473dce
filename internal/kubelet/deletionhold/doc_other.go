//go:build !linux

// Package deletionhold needs Linux.
package deletionhold
