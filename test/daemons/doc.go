// Package daemons tears down volumes of real FUSE daemons, with k8s.io/mount-utils and with unstick, and compares
// what reached the storage. It has only tests. With UNSTICK_SOAK=1 they include the long stalls.
package daemons
