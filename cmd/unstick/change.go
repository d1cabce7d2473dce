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

func printPlan(out io.Writer, node view, plan *reconstruct.Plan) {
	pods := map[types.UID]reconstruct.Pod{}
	for _, pod := range node.Pods {
		pods[pod.UID] = pod
	}
	for i, step := range plan.Steps {
		path := within(pods[step.Pod], step.Path)
		heading := title(pods[step.Pod])
		if step.Pod == "" {
			path, heading = report.Quote(step.Path), "staged volumes"
		}
		if i == 0 || plan.Steps[i-1].Pod != step.Pod {
			say(out, "%s", heading)
		}
		say(out, "  %-8s %s  (%s)", step.Action, path, step.Reason)
		for _, shared := range step.Shared {
			say(out, "           this also cuts off %s%s", report.Quote(shared), ownerOf(node, shared))
		}
	}
	for _, group := range []struct {
		label string
		all   []reconstruct.Kept
	}{{"leave", plan.Spared}, {"KEEP", plan.Kept}} {
		for _, kept := range group.all {
			say(out, "%-7s %s", group.label, report.Quote(kept.Path))
			say(out, "        %s", kept.Reason)
		}
	}
	for _, text := range node.Unread {
		say(out, "incomplete: %s", text)
	}
	if len(plan.Steps)+len(plan.Kept)+len(plan.Spared) > 0 {
		say(out, "")
	}
}

func ownerOf(node view, path string) string {
	for _, pod := range node.Pods {
		if pod.Name != "" && strings.HasPrefix(path, pod.Path+"/") {
			return " of pod " + report.Quote(pod.Namespace+"/"+pod.Name)
		}
	}
	return ""
}
