package main

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheBillNamesWhatIsLinkedAndNothingElse(t *testing.T) {
	// A test's own program has no record of its modules.
	program := t.TempDir() + "/program"
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../image").CombinedOutput()
	require.NoError(t, err, string(output))

	b, err := billOf("v1.2.3", []string{program})

	require.NoError(t, err)
	refs := []string{b.Metadata.Component.Ref}
	for _, c := range b.Components {
		refs = append(refs, c.Ref)
	}
	has := func(prefix string) bool {
		return slices.ContainsFunc(refs, func(ref string) bool { return strings.HasPrefix(ref, prefix) })
	}
	require.Equal(t, []string{"pkg:golang/" + library + "@v1.2.3", "image-" + runtime.GOOS + "-" + runtime.GOARCH}, refs[:2])
	require.True(t, has("pkg:golang/stdlib@1."), refs)
	require.True(t, has("pkg:golang/github.com/google/go-containerregistry@v0."), refs)
	require.False(t, has("pkg:golang/k8s.io/client-go"), "go.mod requires it, and this program does not link it")
	var used []string
	for _, d := range b.Dependencies {
		require.Contains(t, refs, d.Ref)
		used = append(used, d.DependsOn...)
	}
	require.ElementsMatch(t, refs[1:], used)
}

func TestAFileThatIsNoGoProgramIsRefused(t *testing.T) {
	_, err := billOf("v1.2.3", []string{"main.go"})

	require.ErrorContains(t, err, "main.go")
}
