// Command node-agent is the job of node-test's machines.
package main

import (
	"encoding/json"
	"os"

	"github.com/unstick/unstick/test/node/cases"
	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/report"
)

func main() { guest.Main(run) }

func run() error {
	data, err := os.ReadFile(guest.Plan)
	if err != nil {
		return err
	}
	var plan report.Plan
	if err := json.Unmarshal(data, &plan); err != nil {
		return err
	}
	return cases.Run(plan)
}
