// Package volumestats measures a mounted volume, and says what is wrong with it.
package volumestats

import "github.com/unstick/unstick/internal/sys/report"

// Usage is what Of found. It is public as mountutil.Usage, which describes the fields.
type Usage struct {
	TotalBytes, AvailableBytes, UsedBytes int64
	TotalInodes, FreeInodes, UsedInodes   int64
	Health                                report.Health
	Cause                                 string
}
