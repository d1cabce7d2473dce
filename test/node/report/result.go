// Package report holds what node-test asks of a guest and what comes back, and
// prints it.
package report

import "fmt"

// Kubelet is one column of the table.
type Kubelet string

// The builds, named as their directories are.
const (
	Stock   Kubelet = "stock"
	Unstick Kubelet = "unstick"
)

// Agent is the stock build, with the node agent beside it.
const Agent Kubelet = "agent"

// Columns returns the named column, or all if there is no name.
func Columns(name string) ([]Kubelet, error) {
	switch k := Kubelet(name); k {
	case "":
		return []Kubelet{Stock, Unstick, Agent}, nil
	case Stock, Unstick, Agent:
		return []Kubelet{k}, nil
	default:
		return nil, fmt.Errorf("there is no column %q; choose %s, %s or %s", k, Stock, Unstick, Agent)
	}
}

// Build returns the build that the column runs.
func (k Kubelet) Build() Kubelet {
	if k == Agent {
		return Stock
	}
	return k
}

// Other returns the build that k is not.
func (k Kubelet) Other() Kubelet {
	if k == Stock {
		return Unstick
	}
	return Stock
}

// File is the name of the JSON file of Results that a guest leaves.
const File = "results.json"

// Plan is the work of one guest.
type Plan struct {
	Kubelet Kubelet
	Cases   []string
}

// Results is what one guest saw.
type Results struct {
	// Versions names the kubelet, the API server, the runtime and the kernel.
	Versions string
	Cases    []Result
}

// Result is one case under one kubelet.
type Result struct {
	Case    string
	Kubelet Kubelet
	// Seen says what happened, whether or not it is a problem.
	Seen []string
	// Problems lists each criterion that was missed, and each failure of the rig.
	Problems []string
	// Blocked says that the pod stayed, for a reason that the agent cannot undo and has explained.
	Blocked bool `json:",omitempty"`
	// Logged is the kubelet's last error about a pod that had a problem.
	Logged string `json:",omitempty"`
}
