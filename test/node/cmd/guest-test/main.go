// Command guest-test runs the library's tests in QEMU guests, on the kernels
// that nodes have. See docs/node-test.md.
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

	"github.com/unstick/unstick/test/node/suite"
	"github.com/unstick/unstick/test/node/vm"
)

var (
	build   = flag.String("build", "_build/node", "`directory` of the guest's image, the agent and the logs")
	only    = flag.String("run", "", "run only the tests that match this `regexp`")
	kernel  = flag.String("kernel", "", "boot only this `version` of Linux")
	program = flag.String("program", "", "run this static `program` with the arguments, instead of the tests of packages")
	timeout = flag.Duration("timeout", 20*time.Minute, "limit for each package, or for the program")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatalf("guest-test: %v", err)
	}
}

// job is what each guest is given, and how its output is judged.
type job struct {
	files map[string]string
	plan  suite.Plan
	judge func(out string) error
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	releases, err := chosenReleases()
	if err := errors.Join(err, vm.CheckTools()); err != nil {
		return err
	}
	var j job
	if *program != "" {
		j, err = programJob(*program, args)
	} else {
		j, err = testJob(ctx, args)
	}
	if err != nil {
		return err
	}
	j.files["init"] = filepath.Join(*build, "bin/guest-agent")
	var errs []error
	for _, release := range releases {
		if err := j.runOn(ctx, release); err != nil {
			errs = append(errs, fmt.Errorf("on Linux %s: %w", release.Kernel, err))
		}
	}
	return errors.Join(errs...)
}

func chosenReleases() ([]vm.Release, error) {
	if *kernel == "" {
		return vm.Releases, nil
	}
	release, err := vm.WithKernel(vm.Releases, *kernel)
	return []vm.Release{release}, err
}

func testJob(ctx context.Context, patterns []string) (job, error) {
	packages, err := list(ctx, patterns)
	if err != nil {
		return job{}, err
	}
	files, err := compile(ctx, packages, filepath.Join(*build, "tests"))
	plan := suite.Plan{Packages: packages, Args: []string{"-test.run=" + *only, "-test.timeout=" + timeout.String()}}
	return job{files, plan, func(out string) error { return summarize(packages, out) }}, err
}

func (j job) runOn(ctx context.Context, release vm.Release) error {
	base, err := vm.EnsureBase(ctx, *build, release)
	if err != nil {
		return err
	}
	plan, err := json.Marshal(j.plan)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(len(j.plan.Packages)+1)**timeout)
	defer cancel()
	dir := filepath.Join(*build, "logs/guest-test-"+release.Kernel)
	err = vm.Guest{Base: base, Files: j.files, Plan: plan, Dir: dir, Progress: func(line string) { fmt.Fprintln(os.Stderr, line) }}.Run(ctx)
	fmt.Printf("Linux %s:\n", release.Kernel)
	return errors.Join(err, j.judge(filepath.Join(dir, "out")))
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
