package report

// Health is how a mount answered a probe. More values may be added.
type Health string

// The values of Health.
const (
	NotMounted Health = "not mounted"
	Healthy    Health = "healthy"
	Dead       Health = "dead"
	Hung       Health = "hung"
	Unknown    Health = "unknown"
)
