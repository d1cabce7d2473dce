package doctor

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

// A healthy teardown takes a few seconds. A diagnosis is patient for minutes, but whoever waits for the pod is not.
const late = 30 * time.Second

type delay struct{ since, told time.Time }

// warnOfDelays says what keeps a pod whose teardown has long been due.
func (d *Doctor) warnOfDelays(node *reconstruct.Node) {
	idle := map[types.UID]*delay{}
	for _, pod := range node.Pods {
		e := d.roll.entry(pod.UID)
		if !isAsked(pod) && (!e.listed || e.DeletedAt.IsZero() || len(pod.Processes) > 0 || len(pod.Volumes) == 0) {
			continue
		}
		waiting := d.idle[pod.UID]
		if waiting == nil {
			waiting = &delay{since: time.Now()}
		}
		if idle[pod.UID] = waiting; time.Since(waiting.since) < late || time.Since(waiting.told) < repeatAfter {
			continue
		}
		event := d.roll.name(pod.UID)
		event.Warning, event.Reason, event.Message = true, "TeardownLate", d.explainDelay(pod)
		waiting.told = time.Now()
		d.Event(event)
	}
	d.idle = idle
}

func (d *Doctor) explainDelay(pod reconstruct.Pod) string {
	var volumes, held []string
	for _, v := range pod.Volumes {
		volumes = append(volumes, nameVolume(v.Name, v.Driver))
	}
	for _, h := range pod.Holds {
		held = append(held, nameVolume(h.Volume, ""))
	}
	waits := "the kubelet waits for the agent's hold on " + strings.Join(held, ", ") + ", which has a mount in it. "
	switch {
	case !isAsked(pod):
		return "the pod has no processes, and still has " + strings.Join(volumes, ", ") + ". Unless another Event names the cause, " +
			"the kubelet waits for a driver or is blocked in a volume: read its log, and restart it if that says nothing"
	case len(pod.Processes) > 0:
		return waits + "The agent leaves that while the pod has processes, so end them: " + report.NameSome(pod.Processes)
	case !d.Fix:
		return waits + "This agent only observes, so run on the node: unstick release " + string(pod.UID)
	}
	return waits + "The Event ReleaseFailed says why that stays"
}

func nameVolume(name, driver string) string {
	if driver == "" {
		return "volume " + report.Quote(name)
	}
	return "volume " + report.Quote(name) + " of " + report.Quote(driver)
}
