package controlplane

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// exec ends the test unless the command exits with the code, and returns both its outputs.
func (n *node) exec(a *agent, code int, args ...string) (stdout, stderr string) {
	n.t.Helper()
	got, stdout, stderr := a.exec(args...)
	require.Equal(n.t, code, got, "%q\n%s%s", args, stdout, stderr)
	return stdout, stderr
}

// stuckPod returns a running pod, and the dead mount in its emptyDir.
func (n *node) stuckPod(name string) (*pod, string) {
	p := n.pod(name)
	return p, n.DeadFUSE(p.scratch, "bucket").Path
}

func TestInTheAgentsPodTheCommandsNeedNoFurtherArgument(t *testing.T) {
	for name, flags := range map[string]func() []string{
		"by the cluster's own address":         func() []string { return nil },
		"by a name that only the pod resolves": func() []string { return []string{"--api-server=https://" + serverName + ":" + cluster.port} },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			a := n.install("unstick-agent", "observe", flags()...)
			byName, _ := n.stuckPod("by-name")
			byUID, _ := n.stuckPod("by-uid")
			restarting, itsMount := n.stuckPod("restarting")
			gone := n.pod("gone")
			n.pod("running")
			restarting.process.Stop()
			byName.delete()
			byUID.delete()
			gone.delete()
			n.Must(remove(gone.path + atOnce))

			// Only the API server still has these pods' names, and knows that they are deleted.
			found, warnings := n.exec(a, 1, "unstick", "scan")
			require.Empty(t, warnings)
			require.Contains(t, found, "pod "+n.name+"/by-name")
			require.Contains(t, found, " unstick release --yes "+byName.uid+"\n")

			n.exec(a, 0, "unstick", "release", n.name+"/by-name")
			n.exec(a, 0, "unstick", "release", byUID.uid)
			require.NoError(t, byName.tryTeardown())
			require.NoError(t, byUID.tryTeardown())

			_, refusal := n.exec(a, 2, "unstick", "release", n.name+"/restarting")
			require.Contains(t, refusal, "no terminal")
			n.exec(a, 0, "unstick", "prune", "--yes", "--min-age=0")
			n.RequireGone(gone.scratch)
			n.RequireMounted(1, itsMount)
		})
	}
}

func TestAnEventsCommandCanBeRunAsItStands(t *testing.T) {
	n := newNode(t)
	a := n.install("unstick-agent", "observe")
	p, bucket := n.stuckPod("db-0")
	p.delete()
	advice := regexp.MustCompile(`kubectl exec -it -n kube-system ` + a.pod.Name + ` -- (unstick release .*)$`)
	var command []string
	await(t, "an Event that advises a release", func() bool {
		for _, event := range n.events("DeadMount") {
			if command = advice.FindStringSubmatch(event.Message); command != nil {
				return true
			}
		}
		return false
	})

	n.exec(a, 0, strings.Fields(command[1])...)

	n.RequireGone(bucket)
}

func TestWithoutTheAPIServerTheCommandsTrustNoEarlierList(t *testing.T) {
	n := newNode(t)
	a := n.install("unstick-agent", "observe")
	p, bucket := n.stuckPod("db-0")
	p.delete()
	found, _ := n.exec(a, 1, "unstick", "scan")
	require.Contains(t, found, "--yes")

	withoutAPIServer(t, func() {
		found, warning := n.exec(a, 1, "unstick", "scan")
		require.NotContains(t, found, "--yes")
		require.Contains(t, warning, "without a list of pods")
		n.exec(a, 2, "unstick", "release", p.uid)
		n.exec(a, 2, "unstick", "prune", "--yes", "--min-age=0")
		n.RequireMounted(1, bucket)

		n.exec(a, 0, "unstick", "release", "--yes", p.uid)
		n.RequireGone(bucket)
	})
}
