package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/reconstruct"
)

// resolve turns each POD of the command line into a UID.
func (v view) resolve(args []string) ([]types.UID, error) {
	var uids []types.UID
	for _, arg := range args {
		matches := v.match(arg)
		switch {
		case len(matches) == 0:
			return nil, v.unknownPod(arg)
		case len(matches) > 1:
			return nil, fmt.Errorf("%s fits several pods; give one of: %s", report.Quote(arg), strings.Join(matches, ", "))
		}
		uids = append(uids, types.UID(matches[0]))
	}
	return uids, nil
}

func (v view) unknownPod(arg string) error {
	advice := "unstick scan --all lists them"
	nameless := func(p reconstruct.Pod) bool { return p.Name == "" && len(p.Obstacles) > 0 }
	if strings.Contains(arg, "/") && slices.ContainsFunc(v.Pods, nameless) {
		advice = "the kubelet removes a deleted pod's name with its logs, so give the UID that unstick scan shows, or add --pods"
	}
	return fmt.Errorf("no pod on this node is known as %s; %s", report.Quote(arg), advice)
}

// match returns the UIDs that fit the first rule that any does.
func (v view) match(arg string) []string {
	lower := strings.ToLower(arg)
	namespace, name, named := strings.Cut(lower, "/")
	for _, fits := range []func(reconstruct.Pod) bool{
		func(p reconstruct.Pod) bool { return string(p.UID) == arg },
		func(p reconstruct.Pod) bool { return arg != "" && strings.HasPrefix(string(p.UID), lower) },
		func(p reconstruct.Pod) bool { return name != "" && p.Namespace == namespace && p.Name == name },
		// The kubelet removes a deleted pod's logs, and with them its name, while its volumes are still stuck.
		func(p reconstruct.Pod) bool { return named && name != "" && p.Hostname == name && len(p.Obstacles) > 0 },
	} {
		var uids []string
		for _, pod := range v.Pods {
			if fits(pod) {
				uids = append(uids, string(pod.UID))
			}
		}
		if len(uids) > 0 {
			return uids
		}
	}
	return nil
}

// completePods lists only the pods directory, since a scan can take seconds.
func (a *app) completePods(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	entries, _ := os.ReadDir(a.root + "/pods") // without it there is nothing to offer
	var uids []string
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && strings.HasPrefix(name, prefix) && shellQuote(name) == name {
			uids = append(uids, name)
		}
	}
	return uids, cobra.ShellCompDirectiveNoFileComp
}
