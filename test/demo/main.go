//go:build linux

// Demo builds each fault twice on a scratch kubelet root, runs the stock kubelet's code on one
// and unstick on the other, and prints what the kernel and the host's files show afterwards.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/test/kubelets"
)

func main() {
	kubelets.Start()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	rows := []string{"FAULT\tSTOCK\t\tUNSTICK\t"}
	var notes []string
	failed := false
	for _, f := range demonstrations {
		fmt.Println("Trying:", f.name)
		stock, ours := try(f, kubelets.Stock()), try(f, kubelets.Unstick())
		rows = append(rows, strings.Join([]string{f.name, stock.verdict, stock.took, ours.verdict, ours.took}, "\t"))
		for _, note := range []string{stock.note, ours.note} {
			if note != "" {
				notes = append(notes, f.name+", "+note)
			}
		}
		failed = failed || ours.failed
	}
	fmt.Println()
	if _, err := fmt.Fprintln(table, strings.Join(rows, "\n")); err != nil || table.Flush() != nil {
		os.Exit(2)
	}
	fmt.Printf("\nWhat the calls returned:\n  %s\n", strings.Join(notes, "\n  "))
	if failed {
		os.Exit(1)
	}
}

type result struct {
	verdict, took, note string
	failed              bool
}

func try(f fault, k kubelets.Kubelet) (r result) {
	err := kubelets.OnScratchNode(func(node *scratchnode.Node) {
		s := f.build(node, k)
		if s.act == nil {
			r.verdict = "not run: exports nothing for it"
			return
		}
		start := time.Now()
		err := s.act()
		r.took = fmt.Sprintf("%.1f ms", time.Since(start).Seconds()*1000)
		if err != nil {
			r.note = k.Name + ": " + strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), s.pod, "POD")), " ")
		}
		problems := inspect(node, s)
		if r.failed = len(problems) > 0 || err != nil; len(problems) == 0 {
			problems = []string{"gone"}
			if s.mustWork != "" {
				problems = []string{"healed"}
			}
		}
		r.verdict = strings.Join(append(s.findings(), problems...), ", ")
	}, f.variants...)
	var skipped kubelets.Skipped
	switch {
	case errors.As(err, &skipped):
		return result{verdict: "skipped: " + skipped.Error()}
	case err != nil:
		return result{verdict: "could not be built", note: k.Name + ": " + err.Error(), failed: true}
	}
	return r
}

// inspect asks the kernel and the files, and never the code under test.
func inspect(node *scratchnode.Node, s scene) (problems []string) {
	for _, path := range s.mustGo {
		if len(node.Mounts(path)) > 0 || node.Exists(path) {
			problems = []string{"stuck"}
		}
	}
	if loops := len(node.PodLoops()); loops > 0 {
		problems = append(problems, fmt.Sprintf("leaked %d loop device", loops))
	}
	if s.mustWork != "" {
		if _, err := os.Stat(s.mustWork); err != nil {
			problems = append(problems, "still dead in the pod")
		}
	}
	if s.mustStay != "" {
		if lost := len(node.Lost(s.mustStay)); lost > 0 {
			problems = append(problems, fmt.Sprintf("DATA LOST (%d files)", lost))
		}
	}
	return problems
}
