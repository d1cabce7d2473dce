// Package architecture_test holds the source to what docs/architecture.md says of it.
package architecture_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/unstick/unstick/"

var repository = os.DirFS("../..")

// groups lists the directories under internal/, lowest first. A package may import its own group and the lower ones.
var groups = []string{"sys", "teardown", "mount", "kubelet", "node", "testutil"}

const (
	// pathNames is the one exception to that order. It only works on the names of the kubelet's paths,
	// and imports nothing of this module, so any group may use it.
	pathNames = "internal/kubelet/layout"
	// codes is the only public package that an internal one may import.
	codes = "reconstruct/codes"
)

// rank returns the place of a path's group in groups, or -1 if it lies in none.
func rank(name string) int {
	return slices.IndexFunc(groups, func(group string) bool { return strings.HasPrefix(name, "internal/"+group+"/") })
}

// mayImport reports whether a file may import a package of this repository.
func mayImport(file, pkg string) bool {
	switch dir := path.Dir(file); {
	case pkg == dir:
		return true // a package's external tests
	case strings.HasPrefix(pkg, "internal/testutil/"):
		return strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "test/") || strings.HasPrefix(file, "internal/testutil/")
	case dir == pathNames, dir == codes:
		return false
	case !strings.HasPrefix(file, "internal/"), pkg == pathNames, pkg == codes:
		return true
	}
	return rank(pkg) >= 0 && rank(pkg) <= rank(file)
}

// goFiles lists the Go files of every module and platform, and leaves out the directories that the go command ignores.
func goFiles(t *testing.T) (files []string) {
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if base := path.Base(name); err == nil && entry.IsDir() && name != "." && (base[0] == '_' || base[0] == '.' || base == "testdata") {
			return fs.SkipDir
		}
		if strings.HasSuffix(name, ".go") {
			files = append(files, name)
		}
		return err
	}))
	require.Contains(t, files, pathNames+"/layout.go")
	return files
}

func TestImportsPointDown(t *testing.T) {
	for _, file := range goFiles(t) {
		assert.False(t, strings.HasPrefix(file, "internal/") && rank(file) < 0, "%s lies in none of the groups %v", file, groups)
		source, err := fs.ReadFile(repository, file)
		require.NoError(t, err)
		parsed, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range parsed.Imports {
			if pkg, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				assert.True(t, mayImport(file, pkg), "%s must not import %s: see docs/architecture.md", file, pkg)
			}
		}
	}
}

func TestTheRuleRefusesEachWrongDirection(t *testing.T) {
	for file, pkg := range map[string]string{
		"internal/sys/loop/a.go":            "internal/teardown/unmount",
		"internal/sys/loop/a_test.go":       "internal/node/survey",
		"internal/teardown/unmount/a.go":    "internal/kubelet/voldata",
		"internal/kubelet/layout/a.go":      "internal/sys/dirfd",
		"internal/node/plan/a.go":           "mountutil",
		"internal/testutil/surveytest/a.go": "reconstruct",
		"reconstruct/codes/a.go":            "internal/sys/report",
		"mountutil/a.go":                    "internal/testutil/scratchnode",
	} {
		assert.False(t, mayImport(file, pkg), "%s imports %s", file, pkg)
	}
}
