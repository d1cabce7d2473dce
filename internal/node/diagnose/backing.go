package diagnose

import (
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// DescribeBacking says who needs a path in a pod's directory.
func DescribeBacking(b survey.Backing) string { return "it holds the data of " + report.Quote(b.User) }

// guardBackings replaces advice that ends in the deletion of a pod's directory, if others have their data in it.
func (c podCase) guardBackings(f *Finding) {
	backings := c.node.BackingsIn[c.pod.UID]
	if len(backings) == 0 {
		return
	}
	switch f.Advice.Remedy {
	case codes.Prune, codes.BypassDriver, codes.RestartKubelet, codes.RecreatePod, codes.Release, codes.DeleteThenRelease, codes.ForceRelease:
		f.Advice = inspect("move " + report.Quote(backings[0].Path) + " out of the pod's directory first, since " + DescribeBacking(backings[0]))
		if c.fate > live {
			f.Severity = codes.DataAtRisk
		}
	}
}
