package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const (
	// One scan can catch the instant between two steps of the kubelet's, so a problem counts once a later one shows it too.
	confirmAfter = 3 * time.Second
	// The API server keeps an Event for an hour.
	repeatAfter = 30 * time.Minute
)

// reporter remembers the problems of the last scan.
type reporter struct{ problems map[problemKey]*problem }

type problemKey struct {
	code         codes.Finding
	path, driver string
}

type problem struct {
	reconstruct.Finding
	since, stuckSince time.Time
	confirmed         bool
	// told is when each pod, and under "" the node, last had an Event about it.
	told map[types.UID]time.Time
}

// report calls warn for each Event that is due, and again in the next round if that says false.
// It returns the notes and the confirmed problems.
func (r *reporter) report(
	node *reconstruct.Node, diagnosis reconstruct.Diagnosis, warn func(f reconstruct.Finding, uid types.UID, volume string) bool,
) (found []reconstruct.Finding) {
	now, problems := time.Now(), map[problemKey]*problem{}
	for _, f := range diagnosis.Findings {
		if f.Severity == codes.Note {
			found = append(found, f)
			continue
		}
		key := problemKey{f.Code, f.Path, f.Driver}
		p := r.problems[key]
		if p == nil {
			p = &problem{since: now, told: map[types.UID]time.Time{}}
		}
		if p.Severity != f.Severity {
			p.stuckSince = now
			clear(p.told)
		}
		if p.Finding, p.confirmed, problems[key] = f, now.Sub(p.since) >= confirmAfter, p; !p.confirmed {
			continue
		}
		pods := f.Pods
		if len(pods) == 0 {
			pods = []reconstruct.PodRef{{}}
		}
		for _, ref := range pods {
			volume, driver := volumeOf(node, ref.UID, f)
			if p.Driver == "" {
				p.Driver = driver
			}
			if now.Sub(p.told[ref.UID]) >= repeatAfter && warn(p.Finding, ref.UID, volume) {
				p.told[ref.UID] = now
			}
		}
		found = append(found, p.Finding)
	}
	r.problems = problems
	return found
}

func (r *reporter) awaitsConfirmation() bool {
	for _, p := range r.problems {
		if !p.confirmed {
			return true
		}
	}
	return false
}

// stuckFor describes the oldest problem that has been stuck for that long. While one has only been so for less, as after
// the agent's own restart, it does not know, and the node's condition stays as it is.
func (r *reporter) stuckFor(limit time.Duration) (cause string, known bool) {
	var lasting []string
	known = true
	for _, p := range r.problems {
		if p.Severity == codes.Stuck && p.confirmed && time.Since(p.stuckSince) >= limit {
			lasting = append(lasting, fmt.Sprintf("%s at %s", p.Code, report.Quote(p.Path)))
		} else if p.Severity == codes.Stuck {
			known = false
		}
	}
	if len(lasting) == 0 {
		return "", known
	}
	cause = slices.Min(lasting)
	if len(lasting) > 1 {
		cause += fmt.Sprintf(", and %d more", len(lasting)-1)
	}
	return cause + "; run unstick scan on the node", true
}

// reasonOf turns dead-mount into DeadMount.
func reasonOf(code codes.Finding) string {
	var reason strings.Builder
	for word := range strings.SplitSeq(string(code), "-") {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return reason.String()
}

// volumeOf names the pod's volume that a finding is about. A finding that pods share has the path of only one of them.
func volumeOf(node *reconstruct.Node, uid types.UID, f reconstruct.Finding) (name, driver string) {
	i := slices.IndexFunc(node.Pods, func(pod reconstruct.Pod) bool { return pod.UID == uid })
	if i < 0 || f.Path == "" {
		return "", ""
	}
	paths := []string{f.Path}
	for _, o := range node.Pods[i].Obstacles {
		if o.Detail == f.Detail && len(f.Pods) > 1 {
			paths = append(paths, o.Path)
		}
	}
	for _, v := range node.Pods[i].Volumes {
		if slices.ContainsFunc(paths, func(path string) bool {
			return dirfd.Within(path, v.Path) || v.Staged != "" && dirfd.Within(path, v.Staged) || slices.Contains(v.SubPaths, path)
		}) {
			return v.Name, v.Driver
		}
	}
	return "", ""
}

func (d *Doctor) warn(f reconstruct.Finding, uid types.UID, volume string) {
	var text strings.Builder
	if volume != "" {
		text.WriteString(nameVolume(volume, f.Driver) + ": ")
	} else if f.Path != "" {
		text.WriteString(report.Quote(f.Path) + ": ")
	}
	text.WriteString(f.Detail)
	if len(f.Holders) > 0 {
		text.WriteString(", held by " + report.NameSome(f.Holders))
	}
	if f.Advice.Remedy == codes.DeleteThenRelease && d.Fix && !d.ignores(uid) {
		text.WriteString(". Delete the pod, and the agent then takes the mount off")
	} else {
		fmt.Fprintf(&text, ". Remedy %s: %s. For more, run on the node: unstick scan %s", f.Advice.Remedy, f.Advice.Text, uid)
	}
	event := d.roll.name(uid)
	event.Warning, event.Reason, event.Message = true, reasonOf(f.Code), strings.TrimSpace(text.String())
	d.Event(event)
}
