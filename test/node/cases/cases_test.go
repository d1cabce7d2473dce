package cases

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/test/node/report"
)

func TestEachCellIsRunOnce(t *testing.T) {
	rows, err := Rows(nil)
	require.NoError(t, err)
	for _, kubelet := range []report.Kubelet{report.Stock, report.Unstick, report.Agent} {
		var want, got []string
		for _, row := range rows {
			if row.RunsUnder(kubelet) && row.Case != neighbourCase {
				want = append(want, row.Case)
			}
		}
		for _, machine := range Machines(rows, kubelet) {
			got = append(got, machine.Plan.Cases...)
		}
		require.ElementsMatch(t, want, got)
	}
}

func TestAChosenCaseBootsOneGuestWithWhatItNeeds(t *testing.T) {
	rows, err := Rows([]string{"upgrade"})
	require.NoError(t, err)
	require.Empty(t, Machines(rows, report.Stock))
	machines := Machines(rows, report.Unstick)
	require.Len(t, machines, 1)
	require.ElementsMatch(t, []report.Kubelet{report.Stock, report.Unstick}, machines[0].Kubelets)
}

func TestAnUnknownCaseIsRefused(t *testing.T) {
	_, err := Rows([]string{"healthy", "helthy"})
	require.ErrorContains(t, err, `no case "helthy"`)
}
