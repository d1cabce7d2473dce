package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/test/node/report"
)

const (
	secret   = "Secrets keep (their) mode [Conformance]"
	emptyDir = "EmptyDir volumes are empty"
)

func TestChoose(t *testing.T) {
	const list = "These are the names:\n" +
		"    a.go:1: " + sig + secret + "\n" +
		"    a.go:2: " + sig + emptyDir + "\n" +
		"    a.go:3: " + sig + "Secrets have owners [Feature:OffByDefault]\n" +
		"    a.go:4: " + sig + "Snapshots are taken\n" +
		"    a.go:5: [sig-node] Secrets are in the environment\n"
	for _, c := range []struct {
		pattern, problem string
		want             []string
	}{
		{pattern: "", want: []string{emptyDir, secret}},
		{pattern: "^Secrets", want: []string{secret}},
		{pattern: `\[sig-storage\] Secrets`, want: []string{secret}},
		{pattern: "Snapshots", problem: "no spec matches"},
		{pattern: "[Conformance", problem: "no regular expression"},
	} {
		specs, err := Choose(list, c.pattern)
		if c.problem != "" {
			require.ErrorContains(t, err, c.problem)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, c.want, specs)
	}
}

func TestTheFocusTakesANameAsText(t *testing.T) {
	focus := regexp.MustCompile(exactly([]string{secret, emptyDir}))
	require.Regexp(t, focus, "Kubernetes e2e suite "+sig+secret)
	require.NotRegexp(t, focus, "Kubernetes e2e suite "+sig+emptyDir+" again")
}

func TestVerdict(t *testing.T) {
	both := map[string]types.SpecState{secret: types.SpecStatePassed, emptyDir: types.SpecStatePassed}
	one := func(other types.SpecState) map[string]types.SpecState {
		return map[string]types.SpecState{secret: types.SpecStatePassed, emptyDir: other}
	}
	for name, c := range map[string]struct {
		column  Column
		problem string
	}{
		"all pass":        {Column{States: both}, ""},
		"one fails":       {Column{States: one(types.SpecStateFailed)}, "1 of 2 specs did not pass"},
		"one is skipped":  {Column{States: one(types.SpecStateSkipped)}, "1 of 2 specs did not pass"},
		"no report":       {Column{}, "2 of 2 specs did not pass"},
		"a mount is left": {Column{States: both, Node: Node{Left: "the node has /a"}}, "the node has /a"},
		"the agent warns": {Column{States: both, Node: Node{Warnings: []string{"DeadMount"}}}, "DeadMount"},
	} {
		t.Run(name, func(t *testing.T) {
			err := Results{Specs: []string{secret, emptyDir}, Columns: []Column{c.column}}.Verdict()
			if c.problem == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.problem)
			}
		})
	}
}

func TestAGuestThatStoppedAfterTheSuiteKeepsItsResults(t *testing.T) {
	out := t.TempDir()
	data, err := json.Marshal([]types.Report{{SpecReports: types.SpecReports{
		{LeafNodeText: sig + secret, State: types.SpecStatePassed},
		{LeafNodeText: sig + emptyDir, State: types.SpecStateFailed},
	}}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(out, suiteReport), data, 0o644))

	c := Column{Kubelet: report.Unstick}
	require.ErrorIs(t, c.Read(out), os.ErrNotExist)
	table := Results{Specs: []string{secret, emptyDir}, Columns: []Column{c}}.String()
	require.Regexp(t, `secret +\| 1 +\| 1 pass`, table)
	require.Regexp(t, `emptyDir +\| 1 +\| 0 pass`, table)
	require.Contains(t, table, "failed: "+emptyDir)
}
