package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

func logs() string { return filepath.Join(*build, "logs") }

func kubeletsOf(machines []cases.Machine) []report.Kubelet {
	var all []report.Kubelet
	for _, m := range machines {
		all = append(all, m.Plan.Kubelet)
	}
	return slices.Compact(all)
}

func files(m cases.Machine) map[string]string {
	files := map[string]string{
		"init":               filepath.Join(*build, "bin/node-agent"),
		"bin/csidriver":      filepath.Join(*build, "bin/csidriver"),
		"bin/odd-driver":     filepath.Join(*build, "bin/odd-driver"),
		"bin/etcd":           filepath.Join(*controlPlane, "etcd"),
		"bin/kube-apiserver": filepath.Join(*controlPlane, "kube-apiserver"),
	}
	for _, k := range m.Kubelets {
		files[cluster.KubeletProgram(k)] = filepath.Join(*kubelets, string(k), "kubelet")
	}
	if m.Plan.Kubelet == report.Agent {
		for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
			files["bin/"+name] = filepath.Join(*controlPlane, name)
		}
		for _, name := range []string{cluster.AgentImage, cluster.AgentManifest} {
			files[name] = filepath.Join(*build, name)
		}
	}
	if m.NeedsCommand {
		files["bin/unstick"] = filepath.Join(*build, "bin/unstick")
	}
	return files
}

func checkFiles(machines []cases.Machine) error {
	for _, m := range machines {
		for _, path := range files(m) {
			if _, err := os.Stat(path); err != nil {
				return fmt.Errorf("%w (make node-test builds it)", err)
			}
		}
	}
	return nil
}

// runAll returns each machine's results, which are partial where there is an error.
func runAll(ctx context.Context, base vm.Base, machines []cases.Machine) ([]report.Results, error) {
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
			if results[i], errs[i] = runOne(ctx, base, name, m); errs[i] != nil {
				errs[i] = fmt.Errorf("guest %s: %w", name, errs[i])
			}
		})
	}
	wg.Wait()
	return results, errors.Join(append(errs, ctx.Err())...)
}

func runOne(ctx context.Context, base vm.Base, name string, m cases.Machine) (results report.Results, err error) {
	plan, err := json.Marshal(m.Plan)
	if err != nil {
		return results, err
	}
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()

	log.Printf("%s: booting", name)
	r, w := io.Pipe()
	var relay sync.WaitGroup
	relay.Go(func() {
		for lines := bufio.NewScanner(r); lines.Scan(); {
			log.Printf("%s: %s", name, lines.Text())
		}
		// After a line that is too long, QEMU must still not block on its output.
		_, _ = io.Copy(io.Discard, r)
	})
	dir := filepath.Join(logs(), name)
	err = errors.Join(vm.Guest{Base: base, Files: files(m), Plan: plan, Dir: dir, Progress: w}.Run(ctx), w.Close())
	relay.Wait()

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
