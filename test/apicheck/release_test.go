package apicheck_test

import (
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
)

const (
	module = "github.com/unstick/unstick"
	// firstPublished stands for the last release until there is a tag.
	firstPublished = "5ad683ae13e18f3f6aa3ab964112be4bd92512c5"
)

func git(args ...string) (string, error) {
	output, err := exec.Command("git", append([]string{"-C", "../.."}, args...)...).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func lastRelease(t *testing.T) (dir string) {
	release, err := git("describe", "--tags", "--abbrev=0", "--match=v[0-9]*")
	if err != nil {
		release = firstPublished
	}
	t.Log("comparing with", release)
	dir = t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	if output, err := git("archive", "--output", archive, release); err != nil {
		require.Empty(t, os.Getenv("CI"), "CI needs the repository's history: %s", output)
		t.Skip("needs the repository's history")
	}
	require.NoError(t, exec.Command("tar", "-C", dir, "-xf", archive).Run())
	return dir
}

var (
	ownQualifier = regexp.MustCompile(regexp.QuoteMeta(module) + `[\w/]*\.`)
	changedType  = regexp.MustCompile(`^\S+: changed from (.*) to (.*)$`)
)

// unqualified drops this module's package names. A caller cannot tell where a type is declared if an alias keeps its name.
func unqualified(text string) string { return ownQualifier.ReplaceAllString(text, "") }

// announced holds the incompatible changes for which CHANGELOG.md gives the upgrade step.
var announced = []string{
	"Option: changed from k8s.io/mount-utils.Option to Option",
	"SafeFormatAndMount: changed from k8s.io/mount-utils.SafeFormatAndMount to SafeFormatAndMount",
}

func TestThePublicAPIStillHasAllOfTheLastRelease(t *testing.T) {
	old := lastRelease(t)
	var public []string
	for line := range strings.Lines(string(goCommand(t, "-C", old, "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."))) {
		if !strings.Contains(line, "/internal/") {
			public = append(public, strings.TrimSpace(line))
		}
	}
	require.Contains(t, public, ourPath)
	released := loadedIn(t, old, nil, public...)
	// A package that only holds tests has no API, and may move.
	public = slices.DeleteFunc(public, func(path string) bool {
		pkg, err := released.Import(path)
		return err == nil && len(pkg.Scope().Names()) == 0
	})
	current := loadedIn(t, ".", nil, public...)
	for _, path := range public {
		before, err := released.Import(path)
		require.NoError(t, err)
		after, err := current.Import(path)
		require.NoError(t, err)
		assert.Empty(t, slices.DeleteFunc(incompatible(before, after), func(change string) bool { return slices.Contains(announced, change) }), path)
	}
}

func incompatible(before, after *types.Package) (changes []string) {
	for _, change := range apidiff.Changes(before, after).Changes {
		if sides := changedType.FindStringSubmatch(unqualified(change.Message)); !change.Compatible && (sides == nil || sides[1] != sides[2]) {
			changes = append(changes, change.Message)
		}
	}
	// apidiff compares only the name of a type that another package declares, so this adds its fields and methods.
	have := describe(after)
	for name, want := range describe(before) {
		if unqualified(want) != unqualified(have[name]) {
			changes = append(changes, name+": was "+want+", and is "+have[name])
		}
	}
	return changes
}
