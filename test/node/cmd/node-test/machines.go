package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/unstick/unstick/test/node/cases"
	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/report"
	"github.com/unstick/unstick/test/node/vm"
)

// Each step in a guest has its own limit. This one is for a guest that has frozen.
const machineTimeout = 40 * time.Minute

func logs() string { return filepath.Join(programs.Build, "logs") }

func kubeletsOf(machines []cases.Machine) []report.Kubelet {
	var all []report.Kubelet
	for _, m := range machines {
		all = append(all, m.Plan.Kubelet)
	}
	return slices.Compact(all)
}

func files(m cases.Machine) map[string]string {
	files := programs.Files("node-agent", m.Kubelets...)
	for _, name := range []string{"bin/csidriver", "bin/odd-driver", "bin/unstick"} {
		files[name] = filepath.Join(programs.Build, name)
	}
	return files
}

// prepare returns the image that each machine boots.
func prepare(ctx context.Context, machines []cases.Machine) ([]vm.Base, error) {
	var bases []vm.Base
	for _, m := range machines {
		release, err := vm.NodeRelease(*kernel, m.Kernel, *selinux)
		if err := errors.Join(err, vm.CheckTools(), cluster.CheckFiles(files(m))); err != nil {
			return nil, err
		}
		base, err := vm.EnsureBase(ctx, programs.Build, release)
		if err != nil {
			return nil, err
		}
		bases = append(bases, base)
	}
	return bases, nil
}

// runAll returns each machine's results, which are partial where there is an error.
func runAll(ctx context.Context, bases []vm.Base, machines []cases.Machine) ([]report.Results, error) {
	results, errs := make([]report.Results, len(machines)), make([]error, len(machines))
	slots := make(chan struct{}, *jobs)
	var wg sync.WaitGroup
	for i, m := range machines {
		slots <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		wg.Go(func() {
			defer func() { <-slots }()
			name := string(m.Plan.Kubelet) + "-" + m.Name
			if results[i], errs[i] = runOne(ctx, bases[i], name, m); errs[i] != nil {
				errs[i] = fmt.Errorf("guest %s: %w", name, errs[i])
			}
		})
	}
	wg.Wait()
	return results, errors.Join(errs...)
}

func runOne(ctx context.Context, base vm.Base, name string, m cases.Machine) (results report.Results, err error) {
	plan, err := json.Marshal(m.Plan)
	if err != nil {
		return results, err
	}
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()

	log.Printf("%s: booting", name)
	dir := filepath.Join(logs(), name)
	err = vm.Guest{
		Base: base, Systemd: true, Files: files(m), Plan: plan, Dir: dir,
		Progress: func(line string) { log.Printf("%s: %s", name, line) },
	}.Run(ctx)

	data, readErr := os.ReadFile(filepath.Join(dir, "out", report.File))
	if readErr == nil {
		readErr = json.Unmarshal(data, &results)
	}
	// The versions are written with the last result.
	if readErr == nil && results.Versions == "" {
		readErr = errors.New("it stopped early")
	}
	return results, errors.Join(err, readErr)
}
