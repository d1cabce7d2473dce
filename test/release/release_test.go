// Package release_test checks what make release refuses. A whole run takes minutes, and is a step of each release.
package release_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// firstRefusal runs the script where there is no go command, so that it stops at once even after good values.
func firstRefusal(t *testing.T, version, registry string) string {
	path := t.TempDir()
	dirname, err := exec.LookPath("dirname")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(dirname, path+"/dirname"))
	cmd := exec.Command("bash", "../../hack/release.sh", version, registry)
	cmd.Env = []string{"PATH=" + path}
	output, _ := cmd.CombinedOutput()
	require.Equal(t, 2, cmd.ProcessState.ExitCode(), string(output))
	require.Equal(t, 1, strings.Count(string(output), "\n"), string(output))
	return string(output)
}

func TestABadVersionIsRefusedByName(t *testing.T) {
	for _, version := range []string{
		"", "latest", "v1", "v1.2", "v1.2.3.4", "v1.02.3", "v2.0.0", "v1.2.3+build", "v1.2.3-", "v1.2.3-rc.01", "v1.2.3-rc..1",
		" v1.2.3", "v1.2.3\n", "v1.2.3/..", "v1.2.3-é", "v1.2.3-" + strings.Repeat("a", 50),
	} {
		assert.Regexp(t, "^VERSION is ", firstRefusal(t, version, "registry.example.com"), "%q", version)
	}
}

func TestABadRegistryIsRefusedByName(t *testing.T) {
	for _, registry := range []string{
		"", "team", "team/images", "https://registry.example.com", "registry.example.com/", "registry.example.com/Team",
		"registry.example.com/team:tag", "registry.example.com:port", "registry.example.com/a b", "registry.example.com/a|b",
		"registry.example.com/team\n", "registry.example.com/" + strings.Repeat("a", 200),
	} {
		assert.Regexp(t, "^REGISTRY is ", firstRefusal(t, "v1.2.3", registry), "%q", registry)
	}
}

func TestGoodValuesPass(t *testing.T) {
	for version, registry := range map[string]string{
		"v0.2.0": "registry.example.com", "0.2.0": "localhost", "v1.10.0-rc.1": "registry:5000/a/b-c_d", "v1.0.0-0.beta-2": "192.0.2.1:5000/team",
	} {
		assert.Equal(t, "A release needs the program go.\n", firstRefusal(t, version, registry))
	}
}
