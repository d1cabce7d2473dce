package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFindsAnErrorThatOnlyWindowsHas(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"go.mod":       "module example.com/m\n\ngo 1.24\n",
		"m.go":         "package m\n\nimport \"strconv\"\n\nvar text = strconv.Itoa(1)\n",
		"m_windows.go": "package m\n\nfunc f() int { return text }\n",
	} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
	}
	t.Setenv("CGO_ENABLED", "0")
	t.Setenv("GOWORK", "off")

	t.Setenv("GOOS", "linux")
	require.NoError(t, check([]string{"."}))
	t.Setenv("GOOS", "windows")
	require.ErrorContains(t, check([]string{"."}), "m_windows.go:3")
}
