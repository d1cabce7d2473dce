package suite

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSummarize(t *testing.T) {
	const passes = "=== RUN   TestA\n--- PASS: TestA (0.00s)\n    --- SKIP: TestA/b (0.00s)\n"
	skipped := []string{"TestA/b"}
	for name, c := range map[string]struct {
		log  string
		want Summary
	}{
		"passed":    {passes + "PASS\n\nexit status 0\n", Summary{OK: true, Passed: 1, Skipped: skipped}},
		"cut short": {passes, Summary{Passed: 1, Skipped: skipped}},
		"crashed":   {passes + "panic: no\n\nexit status 2\n", Summary{Passed: 1, Skipped: skipped}},
		"failed, and TestMain lost the status": {
			"--- FAIL: TestC (1.00s)\n\nexit status 0\n", Summary{Failed: []string{"TestC"}},
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, Summarize(c.log)) })
	}
}
