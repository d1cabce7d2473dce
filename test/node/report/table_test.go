package report

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMissed(t *testing.T) {
	pass := func(k Kubelet) Result { return Result{Case: "a", Kubelet: k, Seen: []string{"gone"}} }
	fail := func(k Kubelet) Result { return Result{Case: "a", Kubelet: k, Problems: []string{"stuck"}} }
	for name, c := range map[string]struct {
		only    Kubelet
		results []Result
		missed  bool
	}{
		"only stock fails":               {"", []Result{fail(Stock), pass(Unstick)}, false},
		"ours fails":                     {"", []Result{pass(Stock), fail(Unstick)}, true},
		"ours never reported":            {"", []Result{pass(Stock)}, true},
		"ours fails in one guest of two": {"", []Result{fail(Unstick), pass(Unstick)}, true},
		"our command frees stock's pod":  {Stock, []Result{pass(Stock)}, false},
		"our command does not":           {Stock, []Result{fail(Stock)}, true},
	} {
		t.Run(name, func(t *testing.T) {
			table := Table{Rows: []Row{{Case: "a", Only: c.only}}, Kubelets: []Kubelet{Stock, Unstick}, Results: c.results}
			require.Equal(t, c.missed, len(table.Missed()) > 0)
		})
	}
}

func TestString(t *testing.T) {
	table := Table{
		Rows:     []Row{{Case: "a", Title: "first"}, {Case: "b", Title: "second", Only: Stock}},
		Kubelets: []Kubelet{Stock, Unstick},
		Results: []Result{
			{Case: "a", Kubelet: Stock, Problems: []string{"x|y"}, Seen: []string{"z"}, Logged: "busy"},
			{Case: "a", Kubelet: Unstick, Seen: []string{"gone"}},
		},
	}
	require.Equal(t, `| case   | stock           | unstick  |
| ------ | --------------- | -------- |
| first  | FAIL: x\|y; z   | ok: gone |
| second | FAIL: no result | -        |

The kubelet's last error about the volumes of each pod that failed:

- a, stock: `+"`busy`\n", table.String())
}
