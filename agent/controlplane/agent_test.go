package controlplane

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPodInANamespaceThatIsBeingDeletedHasItsEventsOnTheNode(t *testing.T) {
	n := newNode(t)
	n.install("unstick-agent", "fix")
	p := n.pod("db-0", bidirectional)
	host := p.bindHostDir()
	p.awaitHold()
	require.Equal(t, "Pod", n.awaitEvent("VolumeHeld").InvolvedObject.Kind)

	n.Must(remove("/api/v1/namespaces/" + n.name))
	p.awaitDeletion()
	p.stop()
	p.tearDown()

	n.RequireIntact(host)
	event := n.awaitEvent("Released")
	require.Equal(t, "Node "+n.name, event.InvolvedObject.Kind+" "+event.InvolvedObject.Name)
	require.Contains(t, event.Message, n.name+"/db-0")
}

func TestWithoutTheAPIServerHoldsKeepWorking(t *testing.T) {
	n := newNode(t)
	a := n.install("unstick-agent", "fix", "--min-age=1s")
	before, during := n.pod("before", bidirectional), n.pod("during")
	hosts := []string{before.bindHostDir()}
	before.awaitHold()
	var unlisted string

	withoutAPIServer(t, func() {
		n.awaitMetric(a, "unstick_api_server_up 0")
		// This may be a pod that the agent has not heard of.
		unlisted = n.Fill(n.PodVolume(n.Mkdir(n.Root, "pods/7d1f3c52-0b1e-4a57-9d3e-5f6a7b8c9d0e"), "empty-dir", "scratch"), "own")
		hosts = append(hosts, during.bindHostDir())
		during.awaitHold()
		before.stop()
		before.tearDown()
		n.awaitScans(a, 4)
		n.RequireIntact(append(hosts, unlisted)...)
	})

	n.awaitMetric(a, "unstick_api_server_up 1")
	await(t, "the prune", func() bool { return !n.Exists(unlisted) })
	require.True(t, during.held())
}

func TestAnAgentThatRestartsWithoutTheAPIServerBeginsNothingNew(t *testing.T) {
	n := newNode(t)
	a := n.install("unstick-agent", "fix")
	held, optedOut, later := n.pod("held", bidirectional), n.pod("opted-out", ignored), n.pod("later")
	host := held.bindHostDir()
	held.awaitHold()
	optedOut.bindHostDir()

	withoutAPIServer(t, func() {
		crashed := a.current.Load()
		crashed.kill()
		await(t, "the restart", func() bool { return a.current.Load() != crashed })
		later.bindHostDir()
		n.awaitScans(a, 3)
		require.True(t, a.hasMetric("unstick_api_server_up 0"))
		require.Equal(t, []bool{true, false, false}, []bool{held.held(), optedOut.held(), later.held()})

		// The hold from before the restart must not keep its pod.
		held.stop()
		held.tearDown()
		n.RequireIntact(host)
	})

	later.awaitHold()
	n.awaitScans(a, 2)
	require.False(t, optedOut.held())
}

func TestTheAgentsTokenIsGoodForItsOwnNodeAlone(t *testing.T) {
	n, other := newNode(t), newNode(t)
	a := n.install("canary", "observe")
	client, err := cluster.clientWith(a.token)
	n.Must(err)
	const condition = `{"status": {"conditions": [{"type": "Test", "status": "False"}]}}`
	ask := func(method, path, body string) string {
		_, err := request(client, method, path, []byte(body))
		return fmt.Sprint(err)
	}

	// The API server takes up a new policy within about a second.
	await(t, "the policy", func() bool { return ask(http.MethodPatch, other.path()+"/status?dryRun=All", condition) != "<nil>" })
	require.Contains(t, ask(http.MethodPatch, other.path()+"/status", condition), "only to its own node")
	require.Equal(t, "<nil>", ask(http.MethodPatch, n.path()+"/status", condition))
	require.Contains(t, ask(http.MethodDelete, n.pod("db-0").path, ""), "403 Forbidden")
}
