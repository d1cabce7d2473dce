package controlplane

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTwoReleasesLookAfterAPoolEach(t *testing.T) {
	fleet, canary := newNode(t), newNode(t)
	observer := fleet.install("unstick-agent", "observe")
	canary.install("canary", "fix")
	observed, fixed := fleet.pod("db-0", bidirectional), canary.pod("db-0", bidirectional)
	host := fixed.bindHostDir()

	fixed.awaitHold()
	fleet.awaitEvent("WouldHold")
	require.False(t, observed.held())

	fleet.helm("uninstall", "unstick-agent")
	fleet.awaitNoAgent("unstick-agent")
	require.Equal(t, 0, observer.current.Load().ProcessState.ExitCode())
	fixed.delete()
	fixed.tearDown()
	canary.RequireIntact(host)
	canary.awaitEvent("Released")
}

func TestWhereTwoReleasesShareANodeTheOneThatFixesLeads(t *testing.T) {
	n := newNode(t)
	n.install("canary", "fix")
	p := n.pod("db-0", bidirectional)
	p.awaitHold()

	observer := n.install("unstick-agent", "observe")
	n.awaitMetric(observer, "unstick_standby 1")
	n.awaitScans(observer, 2)
	require.True(t, p.held(), "an agent that observes alone would drop this hold")
	n.helm("uninstall", "unstick-agent")
	n.awaitNoAgent("unstick-agent")

	require.True(t, p.held())
	require.Len(t, n.events("VolumeHeld"), 1)
	require.Empty(t, n.events("WouldHold"))
}

func TestAnUpgradeFromTheLastReleaseKeepsItsHolds(t *testing.T) {
	for name, upgrade := range map[string]struct {
		release string
		flags   []string
	}{
		"with its values given again": {"unstick-agent", []string{"--set", "mode=fix"}},
		// The objects of such a release get new names, so its DaemonSet is replaced and not rolled.
		"under another name, with --reuse-values": {"storage", []string{"--reuse-values"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			old := n.installChart(lastReleaseChart(), upgrade.release, "fix")
			mounted, bare := n.pod("mounted", bidirectional), n.pod("bare", bidirectional)
			hosts := []string{mounted.bindHostDir()}
			mounted.awaitHold()
			bare.awaitHold()
			lapsed := watchHolds(t, mounted)

			n.helm(slices.Concat([]string{"upgrade", upgrade.release, currentChart}, upgrade.flags, n.values(n.logsFlag()))...)
			a := n.awaitAgent(upgrade.release, old)

			require.Equal(t, currentImage.files, a.process.Image)
			// The last release's agent drops a hold without a mount when it stops, and this one puts it back.
			bare.awaitHold()
			n.awaitMetric(a, "unstick_holds 2")
			require.False(t, lapsed())
			hosts = append(hosts, bare.bindHostDir())
			for _, p := range []*pod{mounted, bare} {
				p.delete()
				p.tearDown()
			}
			n.RequireIntact(hosts...)
			n.awaitEvent("Released")
		})
	}
}

func TestAnUpgradeDropsNoHold(t *testing.T) {
	n := newNode(t)
	old := n.install("unstick-agent", "fix")
	mounted, bare := n.pod("mounted", bidirectional), n.pod("bare", bidirectional)
	mounted.bindHostDir()
	mounted.awaitHold()
	bare.awaitHold()
	lapsed := watchHolds(t, mounted, bare)

	// With a surge the new agent starts first, and with hostNetwork the old one stops first.
	for _, value := range []string{"driverGrace=3m", "hostNetwork=true"} {
		n.helm("upgrade", "unstick-agent", currentChart, "--reuse-values", "--set", value)
		old = n.awaitAgent("unstick-agent", old)
		n.awaitMetric(old, "unstick_holds 2")
	}

	require.False(t, lapsed())
}

func TestAnUninstallLeavesNoPodStuckAndNoFileExposed(t *testing.T) {
	n := newNode(t)
	bare, tidy, careless := n.pod("bare", bidirectional), n.pod("tidy", bidirectional), n.pod("careless", bidirectional)
	hosts := []string{tidy.bindHostDir(), careless.bindHostDir()}
	a := n.install("unstick-agent", "fix")
	n.awaitMetric(a, "unstick_holds 3")

	n.helm("uninstall", "unstick-agent")
	n.awaitNoAgent("unstick-agent")

	// The directory itself stays, since the kubelet may be working in it. The kubelet removes it.
	entries, err := os.ReadDir(bare.subPaths)
	require.NoError(t, err)
	require.Empty(t, entries)
	require.Empty(t, n.condition())
	requireNoObjectOf(t, "unstick-agent")
	// This pod's sidecar unmounts when it is told to stop.
	n.Run("umount", tidy.scratch+"/data")
	for _, p := range []*pod{bare, tidy} {
		p.delete()
		require.NoError(t, p.tryTeardown(), p.name)
		require.Empty(t, n.Mounts(filepath.Join(n.Root, "pods", p.uid)))
	}
	careless.delete()
	require.Error(t, careless.tryTeardown())
	require.Error(t, careless.tryTeardown())
	n.RequireIntact(hosts...)
	n.Run("umount", careless.scratch+"/data")
	require.NoError(t, careless.tryTeardown())
	n.RequireIntact(hosts...)
}

func TestAnUninstallAsTheNotesGiveItTakesTheNodesCondition(t *testing.T) {
	n := newNode(t)
	n.install("unstick-agent", "observe", "--stuck-after=1s")
	p := n.pod("db-0")
	n.DeadFUSE(p.scratch, "bucket")
	p.delete()
	await(t, "the condition", func() bool { return n.condition() == corev1.ConditionTrue })

	n.Must(remove("/apis/apps/v1/namespaces/kube-system/daemonsets/unstick-agent?propagationPolicy=Foreground"))
	n.awaitNoAgent("unstick-agent")
	n.helm("uninstall", "unstick-agent")

	require.Empty(t, n.condition())
	requireNoObjectOf(t, "unstick-agent")
}

func TestABadValueFailsTheInstallByItsName(t *testing.T) {
	for value, name := range map[string]string{"mode=repair": "mode", "driverGrace=soon": "driverGrace", "actions.relaese=false": "relaese"} {
		output, err := helm("install", "unstick-agent", currentChart, "--set", value, "--set", "nodeSelector.pool=none")

		require.Error(t, err)
		require.Contains(t, output, name)
		requireNoObjectOf(t, "unstick-agent")
	}
}

func requireNoObjectOf(t *testing.T, release string) {
	t.Helper()
	for _, collection := range []string{
		"/api/v1/serviceaccounts", "/apis/apps/v1/daemonsets", "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
		"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
	} {
		await(t, "the end of "+collection, func() bool {
			return len(mustGet[metav1.PartialObjectMetadataList](t, collection+"?labelSelector=app.kubernetes.io/instance="+release).Items) == 0
		})
	}
}

// watchHolds returns a function that reports whether one of the holds has been removed since, however briefly.
func watchHolds(t *testing.T, pods ...*pod) (lapsed func() bool) {
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Close(watcher)) })
	for _, p := range pods {
		_, err := unix.InotifyAddWatch(watcher, p.subPaths+"/unstick.hold", unix.IN_DELETE_SELF|unix.IN_MOVE_SELF)
		require.NoError(t, err)
	}
	return func() bool {
		_, err := unix.Read(watcher, make([]byte, 4096))
		return !errors.Is(err, unix.EAGAIN)
	}
}
