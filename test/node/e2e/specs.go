// Package e2e runs the storage specs of Kubernetes' end-to-end suite in a guest, and compares the columns.
// The suite itself is built from the Go module k8s.io/kubernetes.
package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const sig = "[sig-storage] "

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

// wanted matches a spec's name after sig.
var wanted = anyOf(
	`^(ConfigMap|Secrets|Downward API volume|Projected|EmptyDir|Ephemeralstorage|HostPath|Subpath) `,
	`^In-tree Volumes \[Driver: emptydir\] \[Testpattern: Inline-volume \(default fs\)\] (subPath|volumes) `,
	`^PersistentVolumes-local \[LocalVolumeType: [a-z-]+\] (One pod .* write from pod1|Two pods)`,
	`^PersistentVolumes-local \[LocalVolumeType: (dir|blockfswithoutformat)\] Set fsGroup .* first pod is deleted`,
	`^In-tree Volumes \[Driver: local\] \[LocalVolumeType: block\] \[Testpattern: Pre-provisioned PV \(block volmode\)\] (volumeMode|volumes) `,
	`^In-tree Volumes \[Driver: local\] \[LocalVolumeType: (blockfs|dir-link-bindmounted)\] \[Testpattern: Pre-provisioned PV \(default fs\)\] `+
		`subPath .*(subpath directory is deleted|existing single file|readOnly directory|subpath directory is outside)`,
)

var unwanted = anyOf(
	// These need a feature gate, ssh to the node or a cloud, or the node for themselves.
	`\[(Feature:\w+|Disruptive|Serial)\]`,
	// Each only waits for five minutes to see that a pod does not start.
	`Should fail non-optional pod creation`,
	// The suite skips this one for an emptyDir.
	`Driver: emptydir.*(readOnly specified in the volumeSource|cannot write to subpath readonly)`,
)

// Choose takes the output of the suite's --list-tests, and returns the names of the specs to run that match pattern.
// The names lack the tag that they all begin with, but a pattern may have it.
func Choose(list, pattern string) ([]string, error) {
	focus, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("the pattern is no regular expression: %w", err)
	}
	var specs []string
	for line := range strings.Lines(list) {
		_, name, _ := strings.Cut(strings.TrimSpace(line), ": "+sig)
		if wanted.MatchString(name) && !unwanted.MatchString(name) && (focus.MatchString(name) || focus.MatchString(sig+name)) {
			specs = append(specs, name)
		}
	}
	if len(specs) == 0 {
		return nil, fmt.Errorf("no spec matches the regular expression '%s'; make e2e-list prints their names, in which brackets need a backslash", pattern)
	}
	slices.Sort(specs)
	return specs, nil
}

// exactly returns Ginkgo's focus for these specs alone. Ginkgo puts the suite's own name before a spec's.
func exactly(specs []string) string {
	var quoted []string
	for _, name := range specs {
		quoted = append(quoted, regexp.QuoteMeta(name))
	}
	return "^Kubernetes e2e suite " + regexp.QuoteMeta(sig) + "(" + strings.Join(quoted, "|") + ")$"
}

// imagesNamed takes the output of the suite's --list-images, and returns each version of these images.
func imagesNamed(list string, names ...string) []string {
	wanted := regexp.MustCompile(`\S+/(` + strings.Join(names, "|") + `):\S+`)
	return wanted.FindAllString(list, -1)
}
