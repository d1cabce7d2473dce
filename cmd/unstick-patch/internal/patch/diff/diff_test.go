package diff

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnified(t *testing.T) {
	const header = "--- a/f\n+++ b/f\n"
	lines := func(letters string) []byte { return []byte(strings.Join(strings.Split(letters, ""), "\n") + "\n") }
	for name, test := range map[string]struct {
		before, after []byte
		want          string
	}{
		"equal":      {lines("abc"), lines("abc"), ""},
		"new file":   {nil, lines("a"), "--- /dev/null\n+++ b/f\n@@ -0,0 +1,1 @@\n+a\n"},
		"one change": {lines("abcdefghi"), lines("abcdXfghi"), header + "@@ -2,7 +2,7 @@\n b\n c\n d\n-e\n+X\n f\n g\n h\n"},
		"two hunks": {
			lines("abcdefghi"), lines("bcdefgh"),
			header + "@@ -1,4 +1,3 @@\n-a\n b\n c\n d\n@@ -6,4 +5,3 @@\n f\n g\n h\n-i\n",
		},
		"no last newline": {[]byte("a"), lines("a"), header + "@@ -1,1 +1,1 @@\n-a\n\\ No newline at end of file\n+a\n"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, test.want, Unified("f", test.before, test.after)) })
	}
}

func TestGitAppliesRandomDiffs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	var all strings.Builder
	want := map[string]string{}
	for i := range 200 {
		var before, after strings.Builder
		for range 1 + random.IntN(60) {
			line := string(rune('a'+random.IntN(4))) + "\n"
			roll := random.IntN(3 + i/10)
			if roll != 0 || before.Len() == 0 {
				before.WriteString(line)
			}
			if roll != 1 || after.Len() == 0 {
				after.WriteString(line)
			}
		}
		name := strconv.Itoa(i)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(before.String()), 0o644))
		all.WriteString(Unified(name, []byte(before.String()), []byte(after.String())))
		want[name] = after.String()
	}

	apply := exec.Command("git", "-c", "core.autocrlf=false", "apply")
	apply.Dir, apply.Stdin = dir, strings.NewReader(all.String())
	output, err := apply.CombinedOutput()
	require.NoError(t, err, "%s", output)

	for name, content := range want {
		got, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, content, string(got))
	}
}
