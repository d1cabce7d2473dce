package main

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

const podHelp = "POD is NAME, NAMESPACE/NAME, a UID or a unique prefix of one, or a path in the pod's directory."

func (a *app) addNamespaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&a.namespace, "namespace", "n", "", "the `namespace` of the pods that are named")
}

// resolve turns each POD of the command line into a UID, and refuses one that fits several pods.
func (a *app) resolve(node listedNode, args []string) ([]types.UID, error) {
	var uids []types.UID
	for _, arg := range args {
		matches := a.match(node.Pods, arg)
		switch {
		case len(matches) == 0:
			return nil, a.unknownPod(node, arg)
		case len(matches) > 1:
			var choices []string
			for _, pod := range matches {
				choices = append(choices, strings.Replace(strings.TrimPrefix(podTitle(pod), "pod "), "  ", " ", 1))
			}
			return nil, fmt.Errorf("%s fits several pods; give the UID of one: %s", report.Quote(arg), strings.Join(choices, ", "))
		}
		uids = append(uids, matches[0].UID)
	}
	return uids, nil
}

// resolveAll returns every pod that a POD of the command line fits, for a command that changes nothing.
func (a *app) resolveAll(node listedNode, args []string) ([]types.UID, error) {
	var uids []types.UID
	for _, arg := range args {
		matches := a.match(node.Pods, arg)
		if len(matches) == 0 {
			return nil, a.unknownPod(node, arg)
		}
		for _, pod := range matches {
			uids = append(uids, pod.UID)
		}
	}
	return uids, nil
}

// unknownPod explains why a POD of the command line fits no pod on the node.
func (a *app) unknownPod(node listedNode, arg string) error {
	for _, absent := range node.parsed.Absent {
		if len(a.match([]reconstruct.Pod{{UID: types.UID(absent.UID), Namespace: absent.Namespace, Name: absent.Name, Path: dirfd.Join(node.Root, layout.PodsDir+"/"+absent.UID)}}, arg)) == 0 {
			continue
		}
		where := "on no node yet"
		if absent.NodeName != "" {
			where = "on node " + report.Quote(absent.NodeName)
		}
		return fmt.Errorf("pod %s is in the list, %s, and has no directory here, so no volume on this node is in its way", report.Quote(absent.Namespace+"/"+absent.Name), where)
	}
	pods, advice := node.Pods, "unstick scan --all lists them"
	namesakes := (&app{input: a.input}).match(pods, path.Base(arg))
	switch {
	case arg != "" && len(namesakes) > 0 && namesakes[0].Namespace != "":
		advice = "there is one of that name in namespace " + report.Quote(namesakes[0].Namespace)
	case slices.ContainsFunc(pods, func(p reconstruct.Pod) bool { return p.Name == "" }):
		advice = "the kubelet removes a deleted pod's name with its logs, so give the UID that unstick scan shows, or add --pods"
	}
	if a.namespace != "" && !strings.Contains(arg, "/") {
		arg = a.namespace + "/" + arg
	}
	return fmt.Errorf("no pod on this node is known as %s; %s", report.Quote(arg), advice)
}

// match returns the pod that has arg as its UID, or as a path in its directory. Failing that, it returns all those that
// have arg as their name or as the start of their UID.
func (a *app) match(pods []reconstruct.Pod, arg string) []reconstruct.Pod {
	lower, wanted := strings.ToLower(arg), strings.ToLower(a.namespace)
	namespace, name, qualified := strings.Cut(lower, "/")
	// kubectl get -o name writes pod/NAME.
	isKind := namespace == "pod" && !slices.ContainsFunc(pods, func(p reconstruct.Pod) bool { return p.Namespace == namespace })
	if !qualified {
		name = lower
	}
	if !qualified || isKind {
		namespace = ""
	}
	mayBeIn := func(p reconstruct.Pod, namespace string) bool {
		return namespace == "" || p.Namespace == "" || p.Namespace == namespace
	}
	choose := func(fits func(reconstruct.Pod) bool) []reconstruct.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(p reconstruct.Pod) bool { return arg == "" || !mayBeIn(p, wanted) || !fits(p) })
	}
	if exact := choose(func(p reconstruct.Pod) bool {
		return string(p.UID) == strings.TrimSuffix(arg, "/") || a.leadsInto(arg, p)
	}); len(exact) > 0 {
		return exact[:1]
	}
	// The kubelet removes a deleted pod's logs, and with them its name, while its volumes are still stuck. Only its host
	// name is left, and a StatefulSet's next pod may have the name by then.
	byName := func(p reconstruct.Pod) bool {
		return name != "" && (p.Name == name || p.Hostname == layout.Hostname(name)) && mayBeIn(p, namespace)
	}
	// A name such as "db" can also start another pod's UID, and is then ambiguous.
	return choose(func(p reconstruct.Pod) bool { return byName(p) || strings.HasPrefix(string(p.UID), lower) })
}

// leadsInto reports whether an argument is a path in the pod's directory, by any spelling of the root.
func (a *app) leadsInto(arg string, pod reconstruct.Pod) bool {
	// A bare word is no path, or any name would match the pod in whose directory the user is.
	if !path.IsAbs(arg) && arg != "." && !strings.HasPrefix(arg, "./") && !strings.HasPrefix(arg, "../") && !strings.Contains(arg, string(pod.UID)+"/") && !strings.HasSuffix(arg, "/"+string(pod.UID)) {
		return false
	}
	// Only the first pods/UID in the path counts: a recursive bind can show other pods' directories further down.
	full := a.absolute(arg) + "/"
	_, inPods, _ := strings.Cut("/"+strings.TrimPrefix(full, a.input.usersRoot), "/"+layout.PodsDir+"/")
	return strings.HasPrefix(inPods, string(pod.UID)+"/") || strings.HasPrefix(full, pod.Path+"/")
}

// absolute resolves a path against the user's working directory.
func (a *app) absolute(file string) string {
	if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join(a.input.dir, file)
}

// pathOnNode turns a path under the root as the user sees it into the one that a scan reports.
func (a *app) pathOnNode(node listedNode, file string) string {
	if file = a.absolute(file); dirfd.Within(file, a.input.usersRoot) {
		return dirfd.Join(node.Root, file[len(a.input.usersRoot):])
	}
	return file
}

// completePods lists only the pods directory, since a scan can take seconds.
func (a *app) completePods(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	entries, _ := os.ReadDir(path.Join(cmp.Or(a.root, layout.DefaultRoot), layout.PodsDir)) // without it there is nothing to offer
	var uids []string
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && strings.HasPrefix(name, prefix) && shellQuote(name) == name {
			uids = append(uids, name)
		}
	}
	return uids, cobra.ShellCompDirectiveNoFileComp
}
