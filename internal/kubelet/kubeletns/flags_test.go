package kubeletns

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFlagValue(t *testing.T) {
	for line, want := range map[string]string{
		"kubelet --v=2":                           "",
		"kubelet --root-dir":                      "",
		"kubelet --root-dir=/a --v=2":             "/a",
		"kubelet --root-dir /a --root_dir /b":     "/b",
		`--root-dir="/a"`:                         "/a",
		"k3s agent --kubelet-arg root-dir=/a":     "/a",
		"k3s agent --kubelet-arg=--root-dir=/a":   "/a",
		"kubelet --cert-dir=/a --not-root-dir=/b": "",
	} {
		assert.Equal(t, want, flagValue(strings.Fields(line), "root-dir"), line)
	}
}
