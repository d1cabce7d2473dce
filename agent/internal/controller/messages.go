package controller

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const reasonLate = "TeardownLate"

// send logs each Event too, since the API server may be away.
func (c *Controller) send(pod cluster.Pod, kind, reason, message string) {
	level := map[string]slog.Level{corev1.EventTypeNormal: slog.LevelInfo, corev1.EventTypeWarning: slog.LevelWarn}[kind]
	slog.Log(context.Background(), level, reason, "uid", pod.UID, "namespace", pod.Namespace, "name", pod.Name, "detail", message)
	c.events.Send(pod, kind, reason, message)
}

func (c *Controller) warn(pod cluster.Pod, reason, message string) {
	c.send(pod, corev1.EventTypeWarning, reason, message)
}

// acted counts an action, and says what it did or why it failed.
func (c *Controller) acted(action *Action, pod cluster.Pod, what string, err error) {
	if c.metrics.Acted(action.Label, err); err != nil {
		c.warn(pod, action.failed, err.Error()+". "+c.advise("The agent tries again. For more", "scan", pod.UID))
		return
	}
	c.send(pod, corev1.EventTypeNormal, action.done, what+". "+c.advise("To see what is left", "scan", ""))
}

// withheld counts an action that the Policy has refused, and says what it would have done.
func (c *Controller) withheld(action *Action, pod cluster.Pod, what, refusal string) {
	c.metrics.Withheld.WithLabelValues(action.Label).Inc()
	c.send(pod, corev1.EventTypeNormal, action.withheld, "the agent would "+what+". To let it, "+refusal)
}

// advise ends a message with an unstick command, about one pod or about the node.
func (c *Controller) advise(purpose, verb string, uid types.UID) string {
	command := "unstick " + verb
	if podprocs.IsUID(string(uid)) { // any other name is a manifest's text, and not for a shell
		command += " " + string(uid)
	}
	if c.Pod == "" {
		return purpose + ", run on the node: " + command
	}
	return fmt.Sprintf("%s, run: kubectl exec -it -n %s %s -- %s", purpose, c.Namespace, c.Pod, command)
}

func (c *Controller) explainFinding(finding reconstruct.Finding, f podFacts, volume string) string {
	text := finding.Detail
	if volume != "" {
		text = nameVolume(volume, finding.Driver) + ": " + text
	} else if finding.Path != "" {
		text = report.Quote(finding.Path) + ": " + text
	}
	if len(finding.Holders) > 0 {
		text += ", held by " + report.NameSome(finding.Holders)
	}
	// No hold stops the kubelet's update of a secret, and nothing is being deleted through a mount that does not work.
	broken := slices.ContainsFunc(f.found.Obstacles, func(o reconstruct.Obstacle) bool { return o.Path == finding.Path && o.Failure != "" })
	if finding.Code == codes.ExposedData && !broken && !layout.InRewrittenDir(finding.Path) {
		text += ". " + c.explainExposure(f)
	}
	action := release
	if finding.Persistent {
		action = releasePersistent
	}
	advice := finding.Advice
	allowed := func() bool {
		return c.refusalFor(action, subject{pod: f.listed, drivers: []string{finding.Driver}}) == ""
	}
	switch remedy := fmt.Sprintf("%s. Remedy %s: %s. ", text, advice.Remedy, advice.Text); {
	case advice.Remedy == codes.Release && finding.Persistent && (finding.Failure == codes.Dead || finding.Failure == codes.Silent) && f.due() && allowed():
		return fmt.Sprintf("%s. The agent leaves it to its driver for at least %s, and takes it if it stays so. ", text, c.DriverGrace) +
			c.advise("For more", "scan", f.listed.UID)
	case advice.Remedy == codes.DeleteThenRelease && !f.listed.Static && f.listed.Name != "" && allowed():
		return fmt.Sprintf("%s. Delete the pod, and the agent then takes the mount off: kubectl delete pod -n %s %s", text, f.listed.Namespace, f.listed.Name)
	case advice.Remedy == codes.Release && slices.Contains(advice.Pods, f.listed.UID):
		return remedy + c.advise("For that", "release", f.listed.UID)
	default:
		return remedy + c.advise("For more", "scan", f.listed.UID)
	}
}

// explainExposure returns the warning for a pod that has a mount through which a stock kubelet would delete files.
func (c *Controller) explainExposure(f podFacts) string {
	text := "A stock kubelet deletes the files behind that mount when the pod ends"
	if f.due() {
		text = "The pod has ended, so a stock kubelet is deleting the files behind that mount now"
	}
	if refusal := c.refusalFor(hold, subject{pod: f.listed}); refusal != "" {
		if command, isCommand := strings.CutPrefix(refusal, "run: "); isCommand {
			refusal = `run "` + command + `"` // the full stop that follows is no part of it
		}
		text += ". The agent prevents that with a hold, if you " + refusal
	}
	return text
}

func (c *Controller) explainDelay(f podFacts) string {
	var volumes, held []string
	for _, v := range f.found.Volumes {
		volumes = append(volumes, nameVolume(v.Name, v.Driver))
	}
	for _, h := range f.found.Holds {
		held = append(held, nameVolume(h.Volume, ""))
	}
	uid, waits := f.listed.UID, "the kubelet waits for the agent's hold on "+strings.Join(held, ", ")+", which has a mount in it. "
	switch exposed := slices.IndexFunc(f.found.Obstacles, func(o reconstruct.Obstacle) bool { return o.DataAtRisk }); {
	case !f.asked() && exposed >= 0:
		return "the pod stays for the mount at " + report.Quote(strings.TrimPrefix(f.found.Obstacles[exposed].Path, f.found.Path+"/")) + ". " +
			c.explainExposure(f) + ". " + c.advise("To stop it", "release", uid)
	case !f.asked():
		return "the pod has no processes, and still has " + strings.Join(volumes, ", ") + ". Unless another Event names the cause, " +
			"the kubelet waits for a driver or is blocked in a volume: read its log, and restart it if that says nothing. " + c.advise("For more", "scan", uid)
	case len(f.found.Processes) > 0:
		return waits + "The agent leaves that while the pod has processes, so end them: " + report.NameSome(f.found.Processes)
	case c.refusalFor(release, subject{asked: true}) != "":
		return waits + c.advise("This agent releases nothing. To free the pod", "release", uid)
	}
	return waits + c.advise("The Event ReleaseFailed says why that stays. For more", "scan", uid)
}

func describeSteps(steps []reconstruct.Step, pod reconstruct.Pod) string {
	const most = 5
	var texts []string
	for _, step := range steps[:min(len(steps), most)] {
		text := fmt.Sprintf("%s %s (%s)", step.Action, report.Quote(strings.TrimPrefix(step.Path, pod.Path+"/")), step.Reason)
		if i := slices.IndexFunc(pod.Holds, func(h reconstruct.Hold) bool { return h.Path == step.Path }); i >= 0 {
			text = "let go of " + report.Quote(pod.Holds[i].Volume)
		}
		texts = append(texts, text)
	}
	if len(steps) > most {
		texts = append(texts, fmt.Sprint("and ", len(steps)-most, " more"))
	}
	return strings.Join(texts, "; ")
}

func nameVolume(name, driver string) string {
	if driver == "" {
		return "volume " + report.Quote(name)
	}
	return "volume " + report.Quote(name) + " of " + report.Quote(driver)
}

func nameProblem(f reconstruct.Finding, pod cluster.Pod) string {
	if pod.Name == "" {
		return fmt.Sprintf("%s at %s", f.Code, report.Quote(f.Path))
	}
	return fmt.Sprintf("%s in pod %s/%s", f.Code, pod.Namespace, pod.Name)
}

// reasonOf turns dead-mount into DeadMount.
func reasonOf(code codes.Finding) string {
	var reason strings.Builder
	for word := range strings.SplitSeq(string(code), "-") {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return reason.String()
}

// volumeOf returns the pod's volume that a finding is about, or the zero Volume. A finding that pods share has the path of
// only one of them. In the others it is the one mount that has failed in the same way, if there is no second.
func volumeOf(pod reconstruct.Pod, f reconstruct.Finding) reconstruct.Volume {
	at := func(path string) int {
		return slices.IndexFunc(pod.Volumes, func(v reconstruct.Volume) bool {
			return dirfd.Within(path, v.Path) || v.Staged != "" && dirfd.Within(path, v.Staged) || slices.Contains(v.SubPaths, path)
		})
	}
	candidates := []int{at(f.Path)}
	if candidates[0] < 0 && len(f.Pods) > 1 && f.Failure != "" {
		candidates = nil
		for _, o := range pod.Obstacles {
			if o.Failure == f.Failure {
				candidates = append(candidates, at(o.Path))
			}
		}
	}
	if len(slices.Compact(candidates)) != 1 || candidates[0] < 0 {
		return reconstruct.Volume{}
	}
	return pod.Volumes[candidates[0]]
}
