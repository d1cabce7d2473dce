package main

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const (
	labelled = "  %-13s %s"
	indented = "                %s"
)

// printScan prints each pod with the findings that are its own, then the causes that are the node's, and then the notes.
func printScan(out io.Writer, found scanReport) {
	own := map[types.UID][]findingReport{}
	var shared, notes []findingReport
	for _, f := range found.Findings {
		switch {
		case !f.isProblem():
			notes = append(notes, f)
		case len(f.Pods) == 1 && f.Driver == "" && f.Advice.Staged == "":
			own[f.Pods[0].UID] = append(own[f.Pods[0].UID], f)
		default:
			shared = append(shared, f)
		}
	}
	for _, pod := range found.Pods {
		if len(own[pod.UID]) > 0 || found.whole {
			printPod(out, pod, own[pod.UID], found.whole)
		}
	}
	for _, f := range shared {
		printShared(out, f, found)
	}
	for _, staged := range found.Staged {
		if found.whole && len(staged.Pods) > 0 {
			say(out, "staged volume %s", report.Quote(staged.Path))
			say(out, labelled, string(staged.State), cmp.Or(staged.Reason, "used by "+count(len(staged.Pods), "pod")))
			say(out, "")
		}
	}
	for _, f := range notes {
		printNote(out, f, found.scanned)
	}
	say(out, "%s", summary(found))
}

func printPod(out io.Writer, pod podReport, findings []findingReport, whole bool) {
	say(out, "%s", title(pod.Pod))
	if len(pod.Processes) > 0 {
		text := pod.Processes[0].String()
		if more := len(pod.Processes) - 1; more > 0 {
			text += " and " + strconv.Itoa(more) + " more"
		}
		say(out, labelled, activity(pod.Pod), text)
	}
	for _, volume := range pod.Volumes {
		if whole {
			say(out, labelled, string(volume.State), within(pod.Pod, volume.Path))
		}
	}
	for _, f := range findings {
		if f.Path == pod.Path {
			f.Path = ""
		}
		printFinding(out, f, within(pod.Pod, f.Path))
	}
	// A cause that the pod shares is printed with its own advice.
	if pod.Advice != nil && len(findings) > 0 {
		printAdvice(out, *pod.Advice, pod.next)
	}
	say(out, "")
}

func activity(pod reconstruct.Pod) string {
	switch {
	case len(pod.Processes) == 0:
		return "no processes"
	case slices.ContainsFunc(pod.Processes, func(p reconstruct.Process) bool { return !p.Killed }):
		return "running"
	}
	return "killed"
}

func printFinding(out io.Writer, f findingReport, path string) {
	heading := string(f.Code)
	if f.Path != "" {
		heading += "  " + path
	}
	say(out, labelled, string(f.Severity), heading)
	say(out, indented, f.Detail)
	for _, holder := range f.Holders {
		say(out, indented, "held by "+holder.String())
	}
	if f.Code == codes.ExposedData {
		say(out, indented, "WARNING: a stock kubelet deletes the files behind this mount when the pod goes")
	}
}

func printAdvice(out io.Writer, advice reconstruct.Advice, command next) {
	if command.Next == "" {
		say(out, labelled, "next", advice.Text)
		return
	}
	say(out, labelled, "next", advice.Text+":")
	say(out, indented, command.Next)
}

func printShared(out io.Writer, f findingReport, found scanReport) {
	if len(f.Pods) == 0 {
		say(out, "node %s", report.Quote(found.Name))
	} else {
		say(out, "one cause, %s", count(len(f.Pods), "pod"))
	}
	printFinding(out, f, report.Quote(f.Path))
	for _, ref := range f.Pods {
		if pod, scanned := found.scanned[ref.UID]; scanned {
			say(out, labelled, activity(pod), title(pod))
		} else {
			say(out, labelled, "also", title(reconstruct.Pod{UID: ref.UID, Namespace: ref.Namespace, Name: ref.Name}))
		}
	}
	printAdvice(out, f.Advice, f.next)
	say(out, "")
}

func printNote(out io.Writer, f findingReport, pods map[types.UID]reconstruct.Pod) {
	parts := []string{"note", string(f.Code)}
	switch {
	case len(f.Pods) > 1:
		parts = append(parts, count(len(f.Pods), "pod"))
	case len(f.Pods) == 1:
		pod := pods[f.Pods[0].UID]
		if parts = append(parts, title(pod)); f.Path != "" && f.Path != pod.Path {
			parts = append(parts, within(pod, f.Path))
		}
	case f.Path != "":
		parts = append(parts, report.Quote(f.Path))
	}
	say(out, "%s", strings.Join(append(parts, f.Detail), ": "))
}

func summary(found scanReport) string {
	troubled, unused, others := 0, 0, 0
	for _, pod := range found.Pods {
		if pod.Advice != nil {
			troubled++
		}
	}
	for _, f := range found.Findings {
		switch {
		case !f.isProblem() || len(f.Pods) > 0:
		case f.Code == codes.UnusedStagedVolume:
			unused++
		default:
			others++
		}
	}
	text := count(len(found.scanned), "pod")
	if troubled+unused+others == 0 {
		return text + ", no problems"
	}
	text += ", " + strconv.Itoa(troubled) + " with problems"
	if unused > 0 {
		text += ", " + count(unused, "unused staged volume")
	}
	if others > 0 {
		text += ", " + count(others, "problem") + " of the node"
	}
	return text
}
