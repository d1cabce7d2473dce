//go:build linux

// Bench measures unstick, the stock code and the bare system calls in one run, and prints the ratios.
// Arguments choose the workloads by a part of their names.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/test/kubelets"
)

func main() {
	scratchnode.Register(tearDownRole, tearDownAndExit)
	kubelets.Start()
	sizes := []int{100, 10_000}
	if !hasStatmount() {
		sizes = []int{1000, 10_000}
		fmt.Println("\nWithout statmount, as before Linux 6.8.")
	}
	fmt.Printf(rowFormat, "WORK", "MOUNTS", "UNSTICK", "STOCK", "BARE", "RESULT")
	for _, size := range sizes {
		for _, w := range mountWorkloads {
			measure(w, size)
		}
	}
	for _, w := range drainWorkloads {
		measure(w, 0)
	}
	if hasStatmount() {
		for _, w := range deletionWorkloads {
			measure(w, 0)
		}
		again := exec.Command(os.Args[0], os.Args[1:]...)
		again.Env, again.Stdout, again.Stderr = append(os.Environ(), "UNSTICK_DISABLE=statmount"), os.Stdout, os.Stderr
		check(again.Run())
	}
}

func hasStatmount() bool {
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, 0, 0, 0, 0, 0, 0)
	return errno == unix.EFAULT && os.Getenv("UNSTICK_DISABLE") == ""
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// trial does the work once, and returns the time that it took without its set-up.
type trial func() time.Duration

type contest struct {
	ours, stock trial
	// bare may be nil. It is the system calls alone, or rm -rf.
	bare trial
	// note may be nil. It adds to the result.
	note func() string
}

type workload struct {
	name     string
	rounds   int
	variants []scratchnode.Variant
	// The targets, as multiples of our speed over the other's. Zero is no target.
	overStock, overBare float64
	// withoutStatmount replaces overStock where the kernel lacks that call.
	withoutStatmount float64
	// minMounts is the size of table from which the targets apply.
	minMounts int
	prepare   func(*scratchnode.Node) contest
}

const rowFormat = "%-30s %6s %10s %10s %10s  %s\n"

func measure(w workload, mounts int) {
	if len(os.Args) > 1 && !slices.ContainsFunc(os.Args[1:], func(part string) bool { return strings.Contains(w.name, part) }) {
		return
	}
	check(kubelets.OnScratchNode(func(node *scratchnode.Node) {
		for i := range mounts - len(node.Mounts("")) {
			node.Tmpfs(node.Root, "pods", "neighbour-"+strconv.Itoa(i/10), "volumes", "kubernetes.io~projected", strconv.Itoa(i))
		}
		c := w.prepare(node)
		rounds := w.rounds
		if mounts > 1000 {
			rounds = (rounds + 2) / 3
		}
		times := medians(rounds, c.ours, c.stock, c.bare)
		if !hasStatmount() {
			w.overStock, w.overBare = w.withoutStatmount, 0
		}
		if mounts < w.minMounts {
			w.overStock = 0
		}
		results := []string{ratio(times[0], times[1], "stock", w.overStock)}
		if c.bare != nil {
			results = append(results, ratio(times[0], times[2], "bare", w.overBare))
		}
		if c.note != nil {
			results = append(results, c.note())
		}
		fmt.Printf(rowFormat, w.name, strconv.Itoa(mounts), show(times[0]), show(times[1]), show(times[2]), strings.Join(results, "; "))
	}, w.variants...))
}

// medians lets the contenders take turns, so that a change in the machine's load hits them alike.
// A turn is a few trials in a row, since the first after another's turn finds the caches cold.
func medians(rounds int, trials ...trial) []time.Duration {
	turn := min(rounds/10+1, 10)
	samples := make([][]time.Duration, len(trials))
	for done := 0; done < rounds; done += turn {
		for i, t := range trials {
			for n := 0; n < turn && t != nil; n++ {
				samples[i] = append(samples[i], t())
			}
		}
	}
	result := make([]time.Duration, len(trials))
	for i, s := range samples {
		if slices.Sort(s); len(s) > 0 {
			result[i] = s[len(s)/2]
		}
	}
	return result
}

func ratio(ours, other time.Duration, name string, target float64) string {
	speed := float64(other) / float64(ours)
	text := fmt.Sprintf("%.2fx %s", speed, name)
	switch {
	case target == 0:
		return text
	case speed >= target:
		return fmt.Sprintf("%s (meets %.2g)", text, target)
	}
	return fmt.Sprintf("%s (MISSES %.2g)", text, target)
}

func show(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3f ms", d.Seconds()*1000)
}

func timed(node *scratchnode.Node, work func() error) time.Duration {
	start := time.Now()
	err := work()
	took := time.Since(start)
	node.Must(err)
	return took
}

// between makes a contest of one piece of work, as each kubelet does it.
func between(work func(kubelets.Kubelet) time.Duration) contest {
	ours, stock := kubelets.Unstick(), kubelets.Stock()
	return contest{ours: func() time.Duration { return work(ours) }, stock: func() time.Duration { return work(stock) }}
}
