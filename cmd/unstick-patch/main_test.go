package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadInputIsExplainedAndChangesNothing(t *testing.T) {
	k := tree{t, t.TempDir()}
	k.write("file", "")
	k.write("plain/main.go", "package main\n")
	k.write("other/go.mod", "module k8s.io/kubernetes/hack/tools\n")
	k.write("hollow/go.mod", "module k8s.io/kubernetes\n")
	before := k.snapshot()

	for want, args := range map[string][]string{
		"expected one directory, got 0":       {},
		"expected one directory, got 2":       {k.dir, k.dir},
		"unknown flag: --force":               {"--force", k.dir},
		`\[check dry-run\] were all set`:      {"--check", "--dry-run", k.dir},
		"name is empty":                       {""},
		"open the Kubernetes tree: .*missing": {k.path("missing")},
		"file is not a directory":             {k.path("file")},
		"plain is not the root":               {k.path("plain")},
		"other is not the root":               {k.path("other")},
		"1.34 to 1.38 and does not fit":       {k.path("hollow") + string(filepath.Separator)},
		"--library: .*go.mod":                 {"--library", k.path("plain"), k.path("hollow")},
		"--library: .* is not the module":     {"--library", k.path("other"), k.path("hollow")},
	} {
		got := unstickPatch(args...)
		assert.Equal(t, exitFailure, got.status, want)
		assert.Regexp(t, "^unstick-patch: .*"+want, got.stderr)
		assert.Empty(t, got.stdout, want)
	}
	require.Empty(t, k.changedSince(before))
}

func TestHelpExplainsTheExitStatus(t *testing.T) {
	got := unstickPatch("--help")
	assert.Zero(t, got.status)
	assert.Contains(t, got.stdout, "1 if --check finds work to do")
}
