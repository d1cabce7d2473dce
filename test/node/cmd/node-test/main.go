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
	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/report"
)

var (
	programs cluster.Programs

	caseNames = flag.String("cases", "", "run only these `names`, separated by commas")
	column    = flag.String("column", "", "run only this `kubelet`: stock, unstick or agent")
	kernel    = flag.String("kernel", "", "boot this `version` of Linux in every guest")
	selinux   = flag.Bool("selinux", false, "boot Linux 6.12 with SELinux in enforcing mode in every guest")
	jobs      = flag.Int("jobs", 1, "guests that run at once; each wants two cores and 6 GiB")
)

func main() {
	log.SetFlags(log.Ltime)
	programs.AddFlags()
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
	bases, err := prepare(ctx, machines)
	if err != nil {
		return err
	}

	results, err := runAll(ctx, bases, machines)
	if ctx.Err() != nil {
		return errors.New("interrupted, so there is no verdict")
	}
	var versions strings.Builder
	for i, r := range results {
		table.Results = append(table.Results, r.Cases...)
		fmt.Fprintf(&versions, "- %s-%s: %s\n", machines[i].Plan.Kubelet, machines[i].Name, r.Versions)
	}
	fmt.Printf("\n%s\nVersions:\n\n%s", table, &versions)
	if missed := table.Missed(); len(missed) > 0 {
		err = errors.Join(err, fmt.Errorf("unstick failed %s; the logs are in %s", strings.Join(missed, ", "), logs()))
	}
	return err
}

func emptyTable() (table report.Table, err error) {
	if table.Kubelets, err = report.Columns(*column); err != nil {
		return table, err
	}
	if *jobs < 1 {
		return table, errors.New("-jobs must be at least 1")
	}
	table.Rows, err = cases.Rows(strings.Fields(strings.ReplaceAll(*caseNames, ",", " ")))
	return table, err
}
