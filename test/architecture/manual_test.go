package architecture_test

import (
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualListsEachPackageOfTheRootModule(t *testing.T) {
	notALibrary := regexp.MustCompile(`^(agent/|test/|cmd/[^/]+$)`)
	packages := map[string]bool{}
	for _, file := range goFiles(t) {
		if dir := path.Dir(file); !notALibrary.MatchString(dir) {
			packages[strings.TrimPrefix(dir, "internal/")] = true
		}
	}

	manual, err := fs.ReadFile(repository, "docs/architecture.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(manual), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed []string
	for _, firstCell := range regexp.MustCompile("(?m)^\\| `([^|]+)` \\|").FindAllStringSubmatch(section, -1) {
		listed = append(listed, strings.Split(firstCell[1], "`, `")...)
	}

	assert.ElementsMatch(t, slices.Collect(maps.Keys(packages)), listed)
}
