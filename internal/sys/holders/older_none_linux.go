//go:build !(amd64 || ppc64le || s390x || arm64)

package holders

var olderChangesByPath []uint64
