// Command guest-test runs the library's tests in the QEMU guest, whose kernel
// lacks the newest system calls. See docs/node-test.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/unstick/unstick/integration/node/suite"
	"github.com/unstick/unstick/integration/node/vm"
)

var (
	build   = flag.String("build", "_build/node", "`directory` of the guest's image, the agent and the logs")
	only    = flag.String("run", "", "run only the tests that match this `regexp`")
	timeout = flag.Duration("timeout", 20*time.Minute, "limit for each package")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatalf("guest-test: %v", err)
	}
}

func run(patterns []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := vm.CheckTools(); err != nil {
		return err
	}
	base, err := vm.EnsureBase(ctx, *build)
	if err != nil {
		return err
	}
	packages, err := list(ctx, patterns)
	if err != nil {
		return err
	}
	files, err := compile(ctx, packages, filepath.Join(*build, "tests"))
	if err != nil {
		return err
	}
	files["init"] = filepath.Join(*build, "bin/guest-agent")
	plan, err := json.Marshal(suite.Plan{
		Packages: packages,
		Args:     []string{"-test.run=" + *only, "-test.timeout=" + timeout.String()},
	})
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, time.Duration(len(packages)+1)**timeout)
	defer cancel()
	dir := filepath.Join(*build, "logs/guest-test")
	err = vm.Guest{Base: base, Files: files, Plan: plan, Dir: dir, Progress: os.Stderr}.Run(ctx)
	return errors.Join(err, summarize(packages, filepath.Join(dir, "out")))
}

func summarize(packages []string, dir string) error {
	var errs []error
	passed := 0
	for _, pkg := range packages {
		path := filepath.Join(dir, suite.Log(pkg))
		output, err := os.ReadFile(path)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s did not run: %w", pkg, err))
			continue
		}
		s := suite.Summarize(string(output))
		passed += s.Passed
		verdict := "ok"
		if !s.OK {
			verdict = "FAIL"
			errs = append(errs, fmt.Errorf("%s failed: see %s", pkg, path))
		}
		fmt.Printf("%-4s  %-24s %d passed, %d skipped, %d failed\n", verdict, pkg, s.Passed, len(s.Skipped), len(s.Failed))
		for _, name := range s.Skipped {
			fmt.Println("      skipped:", name)
		}
		for _, name := range s.Failed {
			fmt.Println("      failed: ", name)
		}
	}
	if passed == 0 {
		errs = append(errs, errors.New("no test passed"))
	}
	return errors.Join(errs...)
}
