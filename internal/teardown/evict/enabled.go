package evict

import (
	"os"
	"strings"
)

// Enabled reports whether eviction is allowed in this process.
func Enabled() bool { return !strings.EqualFold(os.Getenv("UNSTICK_EVICT"), "off") }
