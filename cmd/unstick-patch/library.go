package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch"
)

// findLibrary prefers the patcher's own release, since the added files are written against it.
func findLibrary(dir string) (patch.Library, error) {
	if dir == "" {
		return patch.Library{Version: release()}, nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return patch.Library{}, fmt.Errorf("--library: %w", err)
	}
	goMod, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if err != nil {
		return patch.Library{}, fmt.Errorf("--library: %w", err)
	}
	for line := range strings.Lines(string(goMod)) {
		if slices.Equal(strings.Fields(line), []string{"module", patch.Module}) {
			return patch.Library{Dir: dir}, nil
		}
	}
	return patch.Library{}, fmt.Errorf("--library: %s is not the module %s", dir, patch.Module)
}

// version is set by make dist and make release.
var version string

// describedCommit matches what git describe prints for a commit that is no release, or for one with changes.
var describedCommit = regexp.MustCompile(`-\d+-g[0-9a-f]+$|-dirty$`)

// release is the version that this program was released or downloaded as. Only a download has a checksum.
func release() string {
	if strings.HasPrefix(version, "v") && !describedCommit.MatchString(version) {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
		return info.Main.Version
	}
	return "latest"
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version, "(devel)")
	}
	return cmp.Or(version, "(devel)")
}
