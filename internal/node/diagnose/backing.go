package diagnose

import (
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// DescribeBacking says which other volume has its data at a path in a pod's directory.
func DescribeBacking(b survey.Backing) string { return "it holds the data of " + report.Quote(b.User) }

// protectOthersData replaces advice that would lead to the deletion of the pod's directory, if another volume has its data
// in that directory.
func (c podContext) protectOthersData(f *Finding) {
	backings := c.node.BackingsIn[c.pod.UID]
	if len(backings) == 0 {
		return
	}
	switch f.Advice.Remedy {
	case codes.Prune, codes.BypassDriver, codes.RestartKubelet, codes.RecreatePod, codes.Release, codes.DeleteThenRelease, codes.ForceRelease:
		f.Advice = inspect("move " + report.Quote(backings[0].Path) + " out of the pod's directory first, since " + DescribeBacking(backings[0]))
		if c.status.isOver() {
			f.Severity = codes.DataAtRisk
		}
	}
}
