package main

import (
	"io"
	"slices"
	"strconv"

	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/reconstruct"
)

const (
	labelled = "  %-11s %s"
	indented = "              %s"
)

func printPod(out io.Writer, pod podReport, all bool) {
	say(out, "%s", title(pod.Pod))
	if len(pod.Processes) > 0 {
		first, state := pod.Processes[0], "running"
		if !slices.ContainsFunc(pod.Processes, func(p reconstruct.Process) bool { return !p.Killed }) {
			state = "killed"
		}
		text := first.String()
		if more := len(pod.Processes) - 1; more > 0 {
			text += " and " + strconv.Itoa(more) + " more"
		}
		say(out, labelled, state, text)
	}
	for _, volume := range pod.Volumes {
		if all && volume.State != reconstruct.Uncertain {
			say(out, labelled, string(volume.State), within(pod.Pod, volume.Path))
		}
	}
	for _, obstacle := range pod.Obstacles {
		say(out, labelled, string(obstacle.Kind), within(pod.Pod, obstacle.Path))
		say(out, indented, obstacle.Detail)
		for _, holder := range obstacle.Holders {
			say(out, indented, "held by "+holder.String())
		}
		if obstacle.DataAtRisk {
			say(out, indented, "WARNING: a stock kubelet deletes the files behind this mount when the pod goes")
		}
	}
	if pod.when != "" {
		say(out, labelled, "next", pod.when+":")
		say(out, indented, pod.Next)
	} else if pod.Next != "" {
		say(out, labelled, "next", pod.Next)
	}
	say(out, "")
}

func printRest(out io.Writer, node *reconstruct.Node) {
	for _, staged := range node.Staged {
		say(out, "staged volume %s", report.Quote(staged.Path))
		if staged.State == reconstruct.Uncertain {
			say(out, labelled, string(staged.State), staged.Reason)
		}
		if len(staged.Pods) == 0 {
			say(out, labelled, "unused", "no pod refers to it; prune --bypass-driver removes it if its driver is gone for good")
		} else {
			say(out, labelled, "used", "by "+count(len(staged.Pods), "pod"))
		}
		say(out, "")
	}
	for _, device := range node.Loops {
		say(out, "note: %s has lost its file's path and cannot be tied to a pod, so it is left attached", device)
	}
	for _, path := range node.Strays {
		say(out, "note: %s is not a pod's directory, and is left alone", report.Quote(path))
	}
	for _, text := range node.Unread {
		say(out, "incomplete: %s", text)
	}
}
