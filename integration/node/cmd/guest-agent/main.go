// Command guest-agent is the init of guest-test's machine. It runs the test binaries.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/unstick/unstick/integration/node/guest"
	"github.com/unstick/unstick/integration/node/suite"
)

func main() { guest.Main(run) }

func run() error {
	data, err := os.ReadFile(guest.Plan)
	if err != nil {
		return err
	}
	var plan suite.Plan
	if err := json.Unmarshal(data, &plan); err != nil {
		return err
	}
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	if err != nil {
		return err
	}
	log.Printf("Linux %s", bytes.TrimSpace(release))
	for _, pkg := range plan.Packages {
		if err := test(pkg, plan.Args); err != nil {
			return err
		}
	}
	return nil
}

// test returns the rig's errors only. The host judges the tests by their log.
func test(pkg string, args []string) error {
	logPath := filepath.Join(guest.Out, suite.Log(pkg))
	out, err := os.Create(logPath)
	if err != nil {
		return err
	}
	binary := filepath.Join(guest.Dir, suite.Binary(pkg))
	cmd := exec.Command(binary, append([]string{"-test.v"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(binary), out, out
	// With CI set, a test that lacks something fails instead of skipping.
	cmd.Env = append(os.Environ(), "CI=true")
	start := time.Now()
	verdict := suite.Succeeded
	if err := cmd.Run(); err != nil {
		verdict = err.Error()
	}
	log.Printf("%s: %s after %s", pkg, strings.TrimSpace(verdict), time.Since(start).Round(time.Second))
	_, err = out.WriteString("\n" + verdict + "\n")
	return errors.Join(err, out.Close())
}
