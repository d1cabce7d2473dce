package ensuremount

import "github.com/unstick/unstick/internal/sys/ledger"

func (s Spec) request() ledger.Request {
	return ledger.Request{Source: s.Source, FSType: s.FSType, Flags: s.flags()}
}

// remember records the call's request for the mount on its target, so that a repeated call knows that mount.
func (c call) remember(unfinished bool) {
	// After a failure, the next call goes by the table alone.
	if table, shown, err := c.listed(c.point); err == nil && shown.Point == c.point {
		c.eng.Requests.Remember(table, shown, ledger.Record{Request: c.request(), Unfinished: unfinished})
	}
}
