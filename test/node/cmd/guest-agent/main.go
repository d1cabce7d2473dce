// Command guest-agent is the init of guest-test's machine. It runs the test binaries, or one program.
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

	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/suite"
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
	if len(plan.Packages) == 0 {
		return runProgram(plan.Args)
	}
	for _, pkg := range plan.Packages {
		if err := test(pkg, plan.Args); err != nil {
			return err
		}
	}
	return nil
}

func test(pkg string, args []string) error {
	binary := filepath.Join(guest.Dir, suite.Binary(pkg))
	cmd := exec.Command(binary, append([]string{"-test.v"}, args...)...)
	cmd.Dir = filepath.Dir(binary)
	// With CI set, a test that lacks something fails instead of skipping.
	cmd.Env = append(os.Environ(), "CI=true")
	return runLogged(pkg, cmd)
}

func runProgram(args []string) error {
	cmd := exec.Command(filepath.Join(guest.Dir, suite.Program), args...)
	cmd.Dir = guest.Out
	return runLogged(suite.Program, cmd)
}

// runLogged returns the rig's errors only. The host judges the command by its log.
func runLogged(name string, cmd *exec.Cmd) error {
	out, err := os.Create(filepath.Join(guest.Out, suite.Log(name)))
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = out, out
	start := time.Now()
	verdict := suite.Succeeded
	if err := cmd.Run(); err != nil {
		verdict = err.Error()
	}
	log.Printf("%s: %s after %s", name, strings.TrimSpace(verdict), time.Since(start).Round(time.Second))
	_, err = out.WriteString("\n" + verdict + "\n")
	return errors.Join(err, out.Close())
}
