// Command e2e-agent is the job of e2e's machines.
package main

import (
	"encoding/json"
	"os"

	"github.com/unstick/unstick/test/node/e2e"
	"github.com/unstick/unstick/test/node/guest"
)

func main() { guest.Main(run) }

func run() error {
	data, err := os.ReadFile(guest.Plan)
	if err != nil {
		return err
	}
	var plan e2e.Plan
	if err := json.Unmarshal(data, &plan); err != nil {
		return err
	}
	return e2e.Run(plan)
}
