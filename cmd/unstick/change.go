package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

// change shows a plan, asks, and applies it, for release and prune.
type change struct {
	*app
	question    string
	yes, dryRun bool
	// results holds the outcome of each step so far.
	results []error
}

type planReport struct {
	Steps []stepReport `json:"steps"`
	*reconstruct.Plan
}

type stepReport struct {
	reconstruct.Step
	// Result is "planned", "done" or "failed".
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
		node, err := c.look(ctx)
		if err != nil {
			return err
		}
		uids, err := node.resolve(args)
		if err != nil {
			return err
		}
		plan, err := makePlan(node, uids, c.observers())
		if err != nil {
			return err
		}
		return c.carryOut(ctx, node, plan)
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

func (c *change) carryOut(ctx context.Context, node view, plan *reconstruct.Plan) error {
	printPlan(c.out(), node, plan)
	if !c.dryRun && len(plan.Steps) > 0 {
		if err := c.confirm(ctx); err != nil {
			return err
		}
		if plan.Apply(ctx) != nil { // each failure has been printed
			c.code = exitProblems
		}
	}
	if !c.dryRun && len(plan.Kept) > 0 {
		c.code = exitProblems
	}
	outcome, done := planReport{Plan: plan, Steps: []stepReport{}}, 0
	for i, step := range plan.Steps {
		result := stepReport{Step: step, Result: "planned"}
		if i < len(c.results) && c.results[i] != nil {
			result.Result, result.Error = "failed", c.results[i].Error()
		} else if i < len(c.results) {
			result.Result = "done"
			done++
		}
		outcome.Steps = append(outcome.Steps, result)
	}
	say(c.out(), "%s", c.summary(ctx, plan, done))
	if c.output == "json" {
		return printJSON(outcome)
	}
	return nil
}

func (c *change) summary(ctx context.Context, plan *reconstruct.Plan, done int) string {
	text := fmt.Sprintf("%d of %s done", done, count(len(plan.Steps), "step"))
	switch {
	case len(plan.Steps) == 0:
		text = "nothing to do"
	case c.dryRun:
		text = count(len(plan.Steps), "step") + " planned; nothing was changed"
	case done < len(plan.Steps) && ctx.Err() != nil:
		text += "; " + context.Cause(ctx).Error() + "; run it again to go on"
	}
	if len(plan.Kept) > 0 {
		text += "; " + count(len(plan.Kept), "path") + " had to be kept"
	}
	return text
}

func (c *change) confirm(ctx context.Context) error {
	if c.yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed, since there is no terminal to ask on; give --yes to go ahead")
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
