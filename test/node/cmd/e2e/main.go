// Command e2e runs Kubernetes' own storage specs on a node, under the stock kubelet,
// under ours and with the agent, and compares them. See docs/node-test.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/e2e"
	"github.com/unstick/unstick/test/node/report"
	"github.com/unstick/unstick/test/node/vm"
)

// The suite has a limit of its own. This one is for a guest that has frozen.
const columnTimeout = e2e.SuiteTimeout + 10*time.Minute

var (
	programs cluster.Programs

	focus  = flag.String("focus", "", "run only the specs whose names match this regular `expression`")
	list   = flag.Bool("list", false, "print the specs' names, and run none")
	column = flag.String("column", "", "run only this `kubelet`: stock, unstick or agent")
	kernel = flag.String("kernel", "", "the guest's `version` of Linux (default 6.12)")
)

func main() {
	log.SetFlags(log.Ltime)
	programs.AddFlags()
	flag.Parse()
	if err := run(); err != nil {
		log.Fatalf("e2e: %v", err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	columns, columnErr := report.Columns(*column)
	release, kernelErr := vm.NodeRelease(*kernel, "6.12", false)
	plan, err := choose(ctx)
	if err := errors.Join(columnErr, kernelErr, err); err != nil {
		return err
	}
	if *list {
		fmt.Println(strings.Join(plan.Specs, "\n"))
		return nil
	}
	if err := errors.Join(vm.CheckTools(), cluster.CheckFiles(files(columns...))); err != nil {
		return err
	}
	base, err := vm.EnsureBase(ctx, programs.Build, release)
	if err != nil {
		return err
	}
	results := e2e.Results{Specs: plan.Specs}
	for _, plan.Kubelet = range columns {
		c, columnErr := runColumn(ctx, base, plan)
		if ctx.Err() != nil {
			return errors.New("interrupted, so there is no verdict")
		}
		results.Columns, err = append(results.Columns, c), errors.Join(err, columnErr)
	}
	fmt.Printf("\n%s", results)
	if err := errors.Join(err, results.Verdict()); err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, logs("*"))
	}
	return nil
}

func suite(program string) string { return filepath.Join(programs.Kubelets, "e2e", program) }

func logs(column report.Kubelet) string {
	return filepath.Join(programs.Build, "logs", string(column)+"-e2e")
}

// choose asks the suite what it has. It needs no cluster for that.
func choose(ctx context.Context) (e2e.Plan, error) {
	// The suite leaves a temporary directory each time that it lists its specs.
	scratch, err := os.MkdirTemp("", "unstick-e2e")
	if err != nil {
		return e2e.Plan{}, err
	}
	ask := func(question string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, suite("e2e.test"), question)
		cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
		return cmd.Output()
	}
	tests, testsErr := ask("--list-tests")
	images, imagesErr := ask("--list-images")
	if err := cmp.Or(testsErr, imagesErr, os.RemoveAll(scratch)); err != nil {
		return e2e.Plan{}, fmt.Errorf("list the suite's specs and images: %w", err)
	}
	specs, err := e2e.Choose(string(tests), *focus)
	return e2e.Plan{Specs: specs, Images: string(images)}, err
}

func files(columns ...report.Kubelet) map[string]string {
	files := programs.Files("e2e-agent", columns...)
	for _, program := range e2e.Programs {
		files["bin/"+program] = suite(program)
	}
	return files
}

func runColumn(ctx context.Context, base vm.Base, plan e2e.Plan) (e2e.Column, error) {
	c := e2e.Column{Kubelet: plan.Kubelet}
	encoded, err := json.Marshal(plan)
	if err != nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, columnTimeout)
	defer cancel()

	log.Printf("%s: booting", c.Kubelet)
	began := time.Now()
	err = vm.Guest{
		Base: base, Systemd: true, Files: files(c.Kubelet), Plan: encoded, Dir: logs(c.Kubelet),
		Progress: func(line string) { log.Printf("%s: %s", c.Kubelet, line) },
	}.Run(ctx)
	c.Took = time.Since(began)
	if err := errors.Join(err, c.Read(filepath.Join(logs(c.Kubelet), "out"))); err != nil {
		return c, fmt.Errorf("%s: the guest stopped early: %w", c.Kubelet, err)
	}
	return c, nil
}
