package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

// change shows a plan, asks, and applies it, for release, prune and reset.
type change struct {
	*app
	question    string
	yes, dryRun bool
	// then, if it is set, says what happens after the plan.
	then func() string
	// unconfirmed holds the silent volumes whose loss of writes there was nobody to ask about.
	unconfirmed []string
	// results holds the outcome of each step of the current plan so far.
	results []error
	report  planReport
}

// The values of stepReport.Result.
const (
	resultPlanned = "planned"
	resultDone    = "done"
	resultFailed  = "failed"
)

type planReport struct {
	Node  string       `json:"node"`
	Steps []stepReport `json:"steps"`
	*reconstruct.Plan
	// Then says what happens next.
	Then string `json:"then,omitempty"`
	// SafeToDelete is only a reset's.
	SafeToDelete *bool `json:"safeToDelete,omitempty"`
}

type stepReport struct {
	reconstruct.Step
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

func (c *change) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show the plan and change nothing")
}

// out is where the text goes. With JSON, standard output has nothing else.
func (c *change) out() io.Writer {
	if c.output == "json" {
		return os.Stderr
	}
	return os.Stdout
}

// onPods makes the command's work run in the worker, on the node as it is now and the pods that the arguments name.
func (c *change) onPods(makePlan func(view, []types.UID, []reconstruct.PlanOption) (*reconstruct.Plan, error)) func(*cobra.Command, []string) error {
	return c.onNode(func(ctx context.Context, args []string) error {
		node, err := c.look(ctx, args...)
		if err != nil {
			return err
		}
		uids, err := c.resolve(node, args)
		if err != nil {
			return err
		}
		plan, err := makePlan(node, uids, c.observers())
		if err != nil {
			return err
		}
		done, err := c.carryOut(ctx, node, plan)
		if err != nil {
			return err
		}
		finished := done == len(plan.Steps) && len(plan.Kept) == 0
		if c.then != nil && !c.dryRun && (finished || done > 0) {
			c.report.Then = c.then()
		}
		return c.conclude(ctx, finished)
	})
}

func (c *change) observers() []reconstruct.PlanOption {
	return []reconstruct.PlanOption{
		reconstruct.WithObserver(func(event mountutil.Event) {
			if event.Kind == mountutil.EventProgress {
				say(os.Stderr, "        deleting %s: %s entries so far", report.Quote(event.Path), strconv.FormatInt(event.Removed, 10))
			}
		}),
		reconstruct.WithStepObserver(func(step reconstruct.Step, err error) {
			err = c.withNextStep(step, err)
			c.results = append(c.results, err)
			if err == nil {
				say(c.out(), "done    %s %s", step.Action, report.Quote(step.Path))
				return
			}
			say(c.out(), "FAILED  %s %s", step.Action, report.Quote(step.Path))
			say(c.out(), "        %s", err.Error())
		}),
	}
}

// withNextStep tells an operator what to do, where the library's error speaks to a program that keeps running.
func (c *change) withNextStep(step reconstruct.Step, err error) error {
	switch {
	case errors.Is(err, mountutil.ErrPending) && slices.Contains(c.unconfirmed, step.Path):
		// Each run counts the silence anew, and ends before the count does, so waiting alone never helps.
		return report.PathError(step.Action, step.Path, errors.New("its server has not caught up, and may hold unwritten data; "+
			"run this again once it answers or has ended, or give --yes to take the mount and lose that data"))
	case errors.Is(err, mountutil.ErrPending):
		return fmt.Errorf("%w; each run counts that time anew, so a later one succeeds only once the disk or the server has caught up, or the FUSE daemon has ended", err)
	case errors.Is(err, report.ErrNotEmpty):
		return fmt.Errorf("%w; move those files elsewhere, and run this again", err)
	}
	return err
}

// carryOut shows a plan and, unless this is a dry run, asks and applies it. It returns how many steps were done.
func (c *change) carryOut(ctx context.Context, node view, plan *reconstruct.Plan) (done int, err error) {
	printPlan(c.out(), node, plan)
	c.results = nil
	if !c.dryRun && len(plan.Steps) > 0 {
		if err := c.confirm(ctx); err != nil {
			return 0, err
		}
		_ = plan.Apply(ctx) // each failure has been printed, and is in the results
	}
	c.report.Node, c.report.Plan = node.Name, plan
	for i, step := range plan.Steps {
		result := stepReport{Step: step, Result: resultPlanned}
		if i < len(c.results) && c.results[i] != nil {
			result.Result, result.Error = resultFailed, c.results[i].Error()
		} else if i < len(c.results) {
			result.Result = resultDone
			done++
		}
		c.report.Steps = append(c.report.Steps, result)
	}
	return done, nil
}

// conclude sums up all the plans, and sets the exit code.
func (c *change) conclude(ctx context.Context, finished bool) error {
	if !finished && !c.dryRun {
		c.code = exitProblems
	}
	say(c.out(), "%s", c.summary(ctx))
	if c.report.Then != "" {
		say(c.out(), "%s", c.report.Then)
	}
	if c.output == "json" {
		c.report.Steps = append([]stepReport{}, c.report.Steps...)
		return printJSON(c.report)
	}
	return nil
}

func (c *change) summary(ctx context.Context) string {
	steps, done := c.report.Steps, 0
	for _, step := range steps {
		if step.Result == resultDone {
			done++
		}
	}
	text := fmt.Sprintf("%d of %s done", done, count(len(steps), "step"))
	switch {
	case len(steps) == 0:
		text = "nothing to do"
	case c.dryRun:
		text = count(len(steps), "step") + " planned; nothing was changed"
	case done < len(steps) && ctx.Err() != nil:
		text += "; " + context.Cause(ctx).Error() + "; run it again to go on"
	}
	if kept := len(c.report.Kept); kept > 0 {
		text += "; " + count(kept, "path") + " had to be kept"
	}
	return text
}

func (c *change) confirm(ctx context.Context) error {
	if c.yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed, since there is no terminal to ask on; give --yes to go ahead, or -it to kubectl exec")
	}
	fmt.Fprint(os.Stderr, c.question+" [y/N] ")
	answer, err := interruptibly(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
