package cases

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/report"
)

// runner is one guest's work. Its exported fields outlive a reboot.
type runner struct {
	Trials    map[string]*trial
	Neighbour *neighbour

	plan    report.Plan
	chosen  []testCase
	node    *cluster.Node
	results report.Results
}

// Run carries out the plan on this machine, or goes on with it after a reboot.
func Run(plan report.Plan) error {
	s := &runner{plan: plan, Trials: map[string]*trial{}}
	s.chosen = slices.DeleteFunc(slices.Clone(all), func(c testCase) bool { return !slices.Contains(plan.Cases, c.name) })
	rebooted, err := s.restore()
	if err != nil {
		return err
	}
	if len(s.cases(ownNamespace))+len(s.cases(overboundSymlink)) > 0 {
		if err := errors.Join(cluster.EnterKubeletNamespace(), makeRootASymlink()); err != nil {
			return err
		}
	}
	s.node, err = cluster.Start(cluster.Options{Agent: plan.Kubelet == report.Agent, Images: []cluster.Image{cluster.DriverImage}, Rebooted: rebooted})
	if err := errors.Join(err, cluster.StartNFS()); err != nil {
		return err
	}
	log.Print("the API server is up")
	if rebooted {
		err = s.resume()
	} else {
		err = s.begin()
	}
	if err != nil {
		return err
	}
	for _, machine := range machineRounds {
		for _, r := range machine.rounds {
			if err := s.play(r, rebooted && r == reboot); err != nil {
				return fmt.Errorf("round %s: %w", r.name, err)
			}
		}
	}
	if s.results.Versions, err = s.node.Versions(); err != nil {
		return err
	}
	return s.record(s.Neighbour.judge())
}

func (s *runner) begin() error {
	first := s.plan.Kubelet
	if len(s.cases(handover)) > 0 {
		first = first.Other()
	}
	err := cluster.WithControllers(cluster.DaemonSetControllers, first == report.Agent, func() error {
		if err := errors.Join(s.node.InstallExampleDriver(), s.node.StartKubelet(first)); err != nil {
			return err
		}
		log.Printf("the node is Ready with the %s kubelet", first)
		if first == report.Agent {
			if err := s.node.InstallAgent(); err != nil {
				return err
			}
		}
		return s.node.AwaitDriver(cluster.ExampleDriver)
	})
	if err != nil {
		return errors.Join(err, cluster.Snapshot("start"))
	}
	log.Print("the DaemonSets run")
	s.Neighbour = &neighbour{Trial: &trial{Name: neighbourCase, node: s.node}}
	return s.Neighbour.start()
}

func (s *runner) play(r *round, eventIsPast bool) error {
	cases := s.cases(r)
	if len(cases) == 0 {
		return nil
	}
	if !eventIsPast {
		log.Printf("round %s: starting %d pods", r.name, len(cases))
		for _, c := range cases {
			s.Trials[c.name] = &trial{Name: c.name, node: s.node}
		}
		s.each(cases, func(c testCase, t *trial) error { return c.prepare(t) })
		if err := r.event(s, r); err != nil {
			return err
		}
	}
	log.Printf("round %s: watching the pods go", r.name)
	queue := make(turns, cmp.Or(r.atOnce, len(cases)))
	s.each(cases, func(c testCase, t *trial) error {
		defer queue.take()()
		if c.finish == nil {
			c.finish = deleteWithin(usualLimit)
		}
		if err := c.finish(t); err != nil || s.plan.Kubelet != report.Agent || !c.blocksStock {
			return err
		}
		return t.explain()
	})
	for _, c := range cases {
		if err := s.record(s.Trials[c.name]); err != nil {
			return err
		}
	}
	return cluster.Snapshot(r.name)
}

// each runs step for all cases at once, but for those that the rig has already failed.
func (s *runner) each(cases []testCase, step func(testCase, *trial) error) {
	var wg sync.WaitGroup
	for _, c := range cases {
		if t := s.Trials[c.name]; !t.Broken {
			wg.Go(func() { t.abortOn(step(c, t)) })
		}
	}
	wg.Wait()
}

func (s *runner) cases(r *round) []testCase {
	return slices.DeleteFunc(slices.Clone(s.chosen), func(c testCase) bool { return c.round != r })
}

func (s *runner) restartKubelet(r *round) error {
	if err := s.node.StopKubelet(); err != nil {
		return err
	}
	return s.resumeKubelet(r)
}

// resumeKubelet starts this column's kubelet, after what r's cases do in its absence.
func (s *runner) resumeKubelet(r *round) error {
	s.each(s.cases(r), func(c testCase, t *trial) error {
		if c.whileDown == nil {
			return nil
		}
		return c.whileDown(t)
	})
	log.Printf("starting the %s kubelet", s.plan.Kubelet)
	return s.node.StartKubelet(s.plan.Kubelet)
}

// record saves after each case, so that a guest that dies later loses nothing.
func (s *runner) record(t *trial) error {
	log.Printf("%s: %s", t.Name, strings.Join(slices.Concat(t.Problems, t.Seen), "; "))
	s.results.Cases = append(s.results.Cases, report.Result{
		Case: t.Name, Kubelet: s.plan.Kubelet, Seen: t.Seen, Problems: t.Problems, Logged: t.Logged, Blocked: t.Blocked,
	})
	data, err := json.MarshalIndent(s.results, "", "  ")
	return errors.Join(err, os.WriteFile(filepath.Join(guest.Out, report.File), data, 0o644))
}
