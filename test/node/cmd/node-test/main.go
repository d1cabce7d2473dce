// Command node-test deletes real pods on a real node, under the stock kubelet,
// under ours and with the agent, and prints what happened. See docs/node-test.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/unstick/unstick/test/node/cases"
	"github.com/unstick/unstick/test/node/report"
	"github.com/unstick/unstick/test/node/vm"
)

var (
	build        = flag.String("build", "_build/node", "`directory` of the guest's image, its programs and the logs")
	kubelets     = flag.String("kubelets", "", "`directory` that holds stock/kubelet and unstick/kubelet")
	controlPlane = flag.String("control-plane", "", "`directory` that holds static builds of etcd and the control plane")
	caseNames    = flag.String("cases", "", "run only these `names`, separated by commas")
	column       = flag.String("column", "", "run only this `kubelet`: stock, unstick or agent")
	kernel       = flag.String("kernel", vm.Nodes[0].Kernel, "the guests' `version` of Linux")
	jobs         = flag.Int("jobs", 1, "guests that run at once; each wants two cores and 4 GiB")
)

func main() {
	log.SetFlags(log.Ltime)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatalf("node-test: %v", err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	table, err := emptyTable()
	if err != nil {
		return err
	}
	var machines []cases.Machine
	for _, kubelet := range table.Kubelets {
		machines = append(machines, cases.Machines(table.Rows, kubelet)...)
	}
	if len(machines) == 0 {
		return errors.New("none of these cases runs under that kubelet")
	}
	// A column without cases has no neighbour either.
	table.Kubelets = kubeletsOf(machines)
	release, err := vm.WithKernel(vm.Nodes, *kernel)
	if err := errors.Join(err, vm.CheckTools(), checkFiles(machines)); err != nil {
		return err
	}
	base, err := vm.EnsureBase(ctx, *build, release)
	if err != nil {
		return err
	}

	results, err := runAll(ctx, base, machines)
	versions := map[report.Kubelet]string{}
	for i, r := range results {
		table.Results = append(table.Results, r.Cases...)
		if r.Versions != "" {
			versions[machines[i].Plan.Kubelet] = r.Versions
		}
	}
	fmt.Printf("\n%s\nVersions:\n\n", table)
	for _, kubelet := range table.Kubelets {
		fmt.Printf("- %s: %s\n", kubelet, versions[kubelet])
	}
	if missed := table.Missed(); len(missed) > 0 {
		err = errors.Join(err, fmt.Errorf("unstick failed %s; the logs are in %s", strings.Join(missed, ", "), logs()))
	}
	return err
}

func emptyTable() (table report.Table, err error) {
	switch k := report.Kubelet(*column); k {
	case "":
		table.Kubelets = []report.Kubelet{report.Stock, report.Unstick, report.Agent}
	case report.Stock, report.Unstick, report.Agent:
		table.Kubelets = []report.Kubelet{k}
	default:
		return table, fmt.Errorf("there is no column %q; choose %s, %s or %s", k, report.Stock, report.Unstick, report.Agent)
	}
	if *jobs < 1 {
		return table, errors.New("-jobs must be at least 1")
	}
	table.Rows, err = cases.Rows(strings.Fields(strings.ReplaceAll(*caseNames, ",", " ")))
	return table, err
}
