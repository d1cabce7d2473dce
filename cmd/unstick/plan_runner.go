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

// planRunner is what release, prune and reset share: it shows a plan, asks for confirmation, and applies the plan.
type planRunner struct {
	*app
	// question is the prompt that asks for confirmation.
	question    string
	yes, dryRun bool
	// describeNext, if it is set, says what happens after the plan.
	describeNext func() string
	// unconfirmed holds the paths of silent FUSE volumes that may lose writes, where there was no terminal to confirm that on.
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
	// SafeToDelete is nil except for reset.
	SafeToDelete *bool `json:"safeToDelete,omitempty"`
}

type stepReport struct {
	reconstruct.Step
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

func (p *planRunner) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&p.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&p.dryRun, "dry-run", false, "show the plan and change nothing")
}

// out is where the text goes. With JSON, standard output has nothing else.
func (p *planRunner) out() io.Writer {
	if p.output == "json" {
		return os.Stderr
	}
	return os.Stdout
}

// runPlan returns a command's RunE. It scans the node, has makePlan plan for the pods that the arguments name, and applies that.
func (p *planRunner) runPlan(makePlan func(listedNode, []types.UID, []reconstruct.PlanOption) (*reconstruct.Plan, error)) func(*cobra.Command, []string) error {
	return p.inWorker(func(ctx context.Context, args []string) error {
		node, err := p.scanNode(ctx, args...)
		if err != nil {
			return err
		}
		uids, err := p.resolve(node, args)
		if err != nil {
			return err
		}
		plan, err := makePlan(node, uids, p.observers())
		if err != nil {
			return err
		}
		done, err := p.showAndApply(ctx, node, plan)
		if err != nil {
			return err
		}
		finished := done == len(plan.Steps) && len(plan.Kept) == 0
		if p.describeNext != nil && !p.dryRun && (finished || done > 0) {
			p.report.Then = p.describeNext()
		}
		return p.printOutcome(ctx, finished)
	})
}

func (p *planRunner) observers() []reconstruct.PlanOption {
	return []reconstruct.PlanOption{
		reconstruct.WithObserver(func(event mountutil.Event) {
			if event.Kind == mountutil.EventProgress {
				printLine(os.Stderr, "        deleting %s: %s entries so far", report.Quote(event.Path), strconv.FormatInt(event.Removed, 10))
			}
		}),
		reconstruct.WithStepObserver(func(step reconstruct.Step, err error) {
			err = p.withNextStep(step, err)
			p.results = append(p.results, err)
			if err == nil {
				printLine(p.out(), "done    %s %s", step.Action, report.Quote(step.Path))
				return
			}
			printLine(p.out(), "FAILED  %s %s", step.Action, report.Quote(step.Path))
			printLine(p.out(), "        %s", err.Error())
		}),
	}
}

// withNextStep adds what an operator can do about an error. The library's own advice is for a program that keeps running.
func (p *planRunner) withNextStep(step reconstruct.Step, err error) error {
	switch {
	case errors.Is(err, mountutil.ErrPending) && slices.Contains(p.unconfirmed, step.Path):
		// The mount may go after two minutes of silence. Each run counts from zero and ends sooner, so waiting alone never helps.
		return report.PathError(step.Action, step.Path, errors.New("its server has not caught up, and may hold unwritten data; "+
			"run this again once it answers or has ended, or give --yes to take the mount and lose that data"))
	case errors.Is(err, mountutil.ErrPending):
		return fmt.Errorf("%w; each run counts that time anew, so a later one succeeds only once the disk or the server has caught up, or the FUSE daemon has ended", err)
	case errors.Is(err, report.ErrNotEmpty):
		return fmt.Errorf("%w; move those files elsewhere, and run this again", err)
	}
	return err
}

// showAndApply shows a plan and, unless this is a dry run, asks and applies it. It returns how many steps were done.
func (p *planRunner) showAndApply(ctx context.Context, node listedNode, plan *reconstruct.Plan) (done int, err error) {
	printPlan(p.out(), node, plan)
	p.results = nil
	if !p.dryRun && len(plan.Steps) > 0 {
		if err := p.confirm(ctx); err != nil {
			return 0, err
		}
		_ = plan.Apply(ctx) // each failure has been printed, and is in the results
	}
	p.report.Node, p.report.Plan = node.Name, plan
	for i, step := range plan.Steps {
		result := stepReport{Step: step, Result: resultPlanned}
		if i < len(p.results) && p.results[i] != nil {
			result.Result, result.Error = resultFailed, p.results[i].Error()
		} else if i < len(p.results) {
			result.Result = resultDone
			done++
		}
		p.report.Steps = append(p.report.Steps, result)
	}
	return done, nil
}

// printOutcome sums up all the plans, and sets the exit code.
func (p *planRunner) printOutcome(ctx context.Context, finished bool) error {
	if !finished && !p.dryRun {
		p.exitCode = exitProblems
	}
	printLine(p.out(), "%s", p.summary(ctx))
	if p.report.Then != "" {
		printLine(p.out(), "%s", p.report.Then)
	}
	if p.output == "json" {
		p.report.Steps = append([]stepReport{}, p.report.Steps...)
		return printJSON(p.report)
	}
	return nil
}

func (p *planRunner) summary(ctx context.Context) string {
	steps, done := p.report.Steps, 0
	for _, step := range steps {
		if step.Result == resultDone {
			done++
		}
	}
	text := fmt.Sprintf("%d of %s done", done, countOf(len(steps), "step"))
	switch {
	case len(steps) == 0:
		text = "nothing to do"
	case p.dryRun:
		text = countOf(len(steps), "step") + " planned; nothing was changed"
	case done < len(steps) && ctx.Err() != nil:
		text += "; " + context.Cause(ctx).Error() + "; run it again to go on"
	}
	if kept := len(p.report.Kept); kept > 0 {
		text += "; " + countOf(kept, "path") + " had to be kept"
	}
	return text
}

func (p *planRunner) confirm(ctx context.Context) error {
	if p.yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed, since there is no terminal to ask on; give --yes to go ahead, or -it to kubectl exec")
	}
	fmt.Fprint(os.Stderr, p.question+" [y/N] ")
	answer, err := interruptibly(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
