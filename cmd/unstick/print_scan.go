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
	labelledLine = "  %-13s %s"
	indentedLine = "                %s"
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
		if len(own[pod.UID]) > 0 || found.showHealthy {
			printPod(out, pod, own[pod.UID], found.showHealthy)
		}
	}
	for _, f := range shared {
		printShared(out, f, found)
	}
	for _, staged := range found.Staged {
		if found.showHealthy && len(staged.Pods) > 0 {
			printLine(out, "staged volume %s", report.Quote(staged.Path))
			printLine(out, labelledLine, string(staged.State), cmp.Or(staged.Reason, "used by "+countOf(len(staged.Pods), "pod")))
			printLine(out, "")
		}
	}
	for _, f := range notes {
		printNote(out, f, found.scanned)
	}
	printLine(out, "%s", scanSummary(found))
}

func printPod(out io.Writer, pod podReport, findings []findingReport, showHealthy bool) {
	printLine(out, "%s", podTitle(pod.Pod))
	if len(pod.Processes) > 0 {
		text := pod.Processes[0].String()
		if more := len(pod.Processes) - 1; more > 0 {
			text += " and " + strconv.Itoa(more) + " more"
		}
		printLine(out, labelledLine, processState(pod.Pod), text)
	}
	for _, volume := range pod.Volumes {
		if showHealthy {
			printLine(out, labelledLine, string(volume.State), pathInPod(pod.Pod, volume.Path))
		}
	}
	for _, f := range findings {
		if f.Path == pod.Path {
			f.Path = ""
		}
		printFinding(out, f, pathInPod(pod.Pod, f.Path))
	}
	// A cause that the pod shares is printed with its own advice.
	if pod.Advice != nil && len(findings) > 0 {
		printAdvice(out, *pod.Advice, pod.nextCommand)
	}
	printLine(out, "")
}

func processState(pod reconstruct.Pod) string {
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
	printLine(out, labelledLine, string(f.Severity), heading)
	printLine(out, indentedLine, f.Detail)
	for _, holder := range f.Holders {
		printLine(out, indentedLine, "held by "+holder.String())
	}
	if f.Code == codes.ExposedData {
		printLine(out, indentedLine, "WARNING: a stock kubelet deletes the files behind this mount when the pod goes")
	}
}

func printAdvice(out io.Writer, advice reconstruct.Advice, command nextCommand) {
	if command.Next == "" {
		printLine(out, labelledLine, "next", advice.Text)
		return
	}
	printLine(out, labelledLine, "next", advice.Text+":")
	printLine(out, indentedLine, command.Next)
}

func printShared(out io.Writer, f findingReport, found scanReport) {
	if len(f.Pods) == 0 {
		printLine(out, "node %s", report.Quote(found.Name))
	} else {
		printLine(out, "one cause, %s", countOf(len(f.Pods), "pod"))
	}
	printFinding(out, f, report.Quote(f.Path))
	for _, ref := range f.Pods {
		if pod, scanned := found.scanned[ref.UID]; scanned {
			printLine(out, labelledLine, processState(pod), podTitle(pod))
		} else {
			printLine(out, labelledLine, "also", podTitle(reconstruct.Pod{UID: ref.UID, Namespace: ref.Namespace, Name: ref.Name}))
		}
	}
	printAdvice(out, f.Advice, f.nextCommand)
	printLine(out, "")
}

func printNote(out io.Writer, f findingReport, pods map[types.UID]reconstruct.Pod) {
	parts := []string{"note", string(f.Code)}
	switch {
	case len(f.Pods) > 1:
		parts = append(parts, countOf(len(f.Pods), "pod"))
	case len(f.Pods) == 1:
		pod := pods[f.Pods[0].UID]
		if parts = append(parts, podTitle(pod)); f.Path != "" && f.Path != pod.Path {
			parts = append(parts, pathInPod(pod, f.Path))
		}
	case f.Path != "":
		parts = append(parts, report.Quote(f.Path))
	}
	printLine(out, "%s", strings.Join(append(parts, f.Detail), ": "))
}

func scanSummary(found scanReport) string {
	pods, unused, others := 0, 0, 0
	for _, pod := range found.Pods {
		if pod.Advice != nil {
			pods++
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
	text := countOf(len(found.scanned), "pod")
	if pods+unused+others == 0 {
		return text + ", no problems"
	}
	text += ", " + strconv.Itoa(pods) + " with problems"
	if unused > 0 {
		text += ", " + countOf(unused, "unused staged volume")
	}
	if others > 0 {
		text += ", " + countOf(others, "problem") + " of the node"
	}
	return text
}
