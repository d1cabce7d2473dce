package main

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// suggest returns an unstick command line that can be pasted, with those of this run's flags that it needs too.
func (a *app) suggest(command string, args ...string) string {
	words := []string{"unstick", command}
	if a.rootGiven {
		words = append(words, "--root", shellQuote(a.root))
	}
	if a.podLogs != a.defaultPodLogs() {
		words = append(words, "--pod-logs-dir", shellQuote(a.podLogs))
	}
	if a.probeTimeout != a.defaultProbeTimeout() {
		words = append(words, "--probe-timeout", shellQuote(a.probeTimeout.String()))
	}
	for _, arg := range args {
		words = append(words, shellQuote(arg))
	}
	return strings.Join(words, " ")
}

// nextCommand is the command that applies a remedy.
type nextCommand struct {
	// Next is empty if no single command applies it.
	Next string `json:"next,omitempty"`
	// NextIsSafe says that a program can run it now, as it stands.
	NextIsSafe bool `json:"nextIsSafe"`
}

func (a *app) commandFor(advice reconstruct.Advice, pods map[types.UID]reconstruct.Pod) nextCommand {
	hasFile := a.canRereadList()
	safe := advice.Safe && (hasFile || a.listIsLive() || advice.Remedy != codes.Prune)
	var args []string
	switch {
	case safe && hasFile:
		args = []string{"--yes", "--pods", a.podsFile}
	case safe:
		args = []string{"--yes"}
	case a.listIsLive():
		// The next command fetches its own.
	case advice.Remedy == codes.Prune, advice.Remedy == codes.BypassDriver:
		args = []string{"--pods", "pods.json"} // a list that is yet to be made
	}
	var uids []string
	for _, uid := range advice.Pods {
		uids = append(uids, string(uid))
	}
	if slices.ContainsFunc(uids, func(uid string) bool { return strings.HasPrefix(uid, "-") }) {
		uids = slices.Insert(uids, 0, "--")
	}
	var command string
	switch advice.Remedy {
	case codes.Release, codes.StopThenRelease, codes.DeleteThenRelease:
		command = a.suggest("release", slices.Concat(args, uids)...)
	case codes.ForceRelease:
		command = a.suggest("release", slices.Concat([]string{"--force"}, uids)...)
	case codes.ReleaseStaged:
		command = a.suggest("release", append(args, "--staged", advice.Staged)...)
	case codes.Prune:
		command = a.suggest("prune", slices.Concat(args, uids)...)
	case codes.BypassDriver:
		command = a.suggest("prune", slices.Concat(args, []string{"--bypass-driver"}, uids)...)
	case codes.Thaw:
		command = "fsfreeze -u " + shellQuote(advice.Frozen)
	case codes.StopHolder:
		command = a.suggest("scan")
	case codes.RecreatePod:
		command = "kubectl delete pod -n NAMESPACE NAME"
		if pod := pods[advice.Pods[0]]; pod.Name != "" {
			command = "kubectl delete pod --namespace=" + shellQuote(pod.Namespace) + " -- " + shellQuote(pod.Name)
		}
	}
	return nextCommand{Next: command, NextIsSafe: safe}
}
