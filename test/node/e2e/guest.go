package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/kernel"
	"github.com/unstick/unstick/test/node/report"
)

// Programs are what the guest needs in its bin directory, besides a node's.
var Programs = []string{"ginkgo", "e2e.test", "agnhost", "kubectl"}

const (
	// SuiteTimeout leaves a column of 90 minutes time to boot, and to write its report.
	SuiteTimeout = 80 * time.Minute
	// Most of a spec is waiting, so more run at once than the guest has cores.
	specsAtOnce = "5"

	controllers = cluster.DaemonSetControllers + ",namespace,serviceaccount,persistentvolume-binder"

	suiteLog    = "e2e.log"
	suiteReport = "e2e.json"
	nodeReport  = "node.json"
)

// Plan is the work of one guest.
type Plan struct {
	Kubelet report.Kubelet
	Specs   []string
	// Images is the output of the suite's --list-images.
	Images string
}

// Node is what the guest's node was like after the suite.
type Node struct {
	Versions string
	// Left says what it still had of the suite's pods, which the suite itself does not wait for.
	Left string
	// Warnings are the reasons of the agent's Warning Events.
	Warnings []string
}

// Run carries out the plan on this machine.
func Run(plan Plan) error {
	// A column starts hundreds of containers, and crun is one small C program where runc is several runs of a large one.
	node, err := cluster.Start(cluster.Options{Agent: plan.Kubelet == report.Agent, Runtime: "crun", Images: standIns(plan.Images)})
	if err != nil {
		return err
	}
	return cluster.WithControllers(controllers, true, func() error {
		if err := node.StartKubelet(plan.Kubelet); err != nil {
			return err
		}
		if plan.Kubelet == report.Agent {
			if err := node.InstallAgent(); err != nil {
				return err
			}
		}
		log.Printf("running %d specs", len(plan.Specs))
		var after Node
		if err := runSuite(plan.Specs, func() error { return after.noteWarnings(node) }); err != nil {
			return err
		}
		if err := cluster.Await("the pods to go", func() error { return checkEmpty(node) }); err != nil {
			after.Left = err.Error()
		}
		if after.Versions, err = node.Versions(); err != nil {
			return err
		}
		data, err := json.Marshal(after)
		return errors.Join(err, os.WriteFile(filepath.Join(guest.Out, nodeReport), data, 0o644), cluster.Snapshot("e2e"))
	})
}

// standIns have the names of the suite's images, and as much of their content as its storage specs use.
func standIns(list string) []cluster.Image {
	return []cluster.Image{
		{Names: imagesNamed(list, "busybox", "pause", "nginx"), Cmd: cluster.Sleep},
		{
			Names: imagesNamed(list, "agnhost"), Programs: []string{"nsenter", "bash"},
			Files: map[string]string{"/agnhost": guest.Dir + "/bin/agnhost"}, Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"},
		},
	}
}

// runSuite calls look every few seconds. It leaves the verdict to the suite's report.
func runSuite(specs []string, look func() error) error {
	out, err := os.Create(filepath.Join(guest.Out, suiteLog))
	if err != nil {
		return err
	}
	cmd := exec.Command("ginkgo", "--procs="+specsAtOnce, "--focus="+exactly(specs), "--timeout="+SuiteTimeout.String(), "--seed=1",
		"--no-color", "--silence-skips", "--output-dir="+guest.Out, "--json-report="+suiteReport, guest.Dir+"/bin/e2e.test", "--",
		"--kubeconfig="+cluster.Kubeconfig, "--provider=skeleton", "--kubectl-path="+guest.Dir+"/bin/kubectl", "--dump-logs-on-failure=false")
	cmd.Stdout, cmd.Stderr, cmd.Env = out, out, append(os.Environ(), cluster.FrugalGo...)
	if err := errors.Join(cmd.Start(), out.Close()); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for looks, progress := time.Tick(10*time.Second), time.Tick(time.Minute); ; {
		select {
		case <-looks:
			err = errors.Join(err, look())
		case <-progress:
			text, readErr := os.ReadFile(out.Name())
			log.Printf("%d of %d specs have ended, %d failed", bytes.Count(text, []byte("•")), len(specs), bytes.Count(text, []byte("• [FAILED]")))
			err = errors.Join(err, readErr)
		case status := <-ended:
			if status != nil {
				log.Printf("ginkgo: %v", status)
			}
			return err
		}
	}
}

// noteWarnings has to be called while the suite runs, since a spec's Events go with its namespace.
func (n *Node) noteWarnings(node *cluster.Node) error {
	events, err := node.AgentEvents()
	for _, e := range events {
		if e.Type == corev1.EventTypeWarning && !slices.Contains(n.Warnings, e.Reason) {
			log.Printf("the agent warns: %s: %s", e.Reason, e.Message)
			n.Warnings = append(n.Warnings, e.Reason)
		}
	}
	return err
}

// checkEmpty requires that no pod but the agent's is in the API or on the node, and that no disk is attached.
func checkEmpty(node *cluster.Node) error {
	pods, err := cluster.Get[corev1.PodList](node.API, "/api/v1/pods")
	if err != nil {
		return err
	}
	var left []string
	isAgents := func(string) bool { return false }
	for _, pod := range pods.Items {
		if pod.Namespace == "kube-system" {
			isAgents = func(path string) bool { return strings.Contains(path, string(pod.UID)) }
		} else {
			left = append(left, "pod "+pod.Name)
		}
	}
	paths, pathsErr := filepath.Glob(cluster.Root + "/pods/*")
	mounts, mountsErr := kernel.Mounts(cluster.Root + "/")
	for _, m := range mounts {
		paths = append(paths, m.Path)
	}
	left = append(left, slices.DeleteFunc(paths, isAgents)...)
	loops, loopsErr := kernel.Loops("")
	for loop := range loops {
		left = append(left, loop.Name)
	}
	if len(left) > 0 {
		err = fmt.Errorf("the node has %s", strings.Join(left, ", "))
	}
	return errors.Join(err, pathsErr, mountsErr, loopsErr)
}
