package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/unstick/unstick/agent/internal/controller"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

const chart = "../../chart"

func helmTemplate(t *testing.T, args ...string) (string, error) {
	scratchnode.NeedProgram(t, "helm")
	output, err := exec.Command("helm", append([]string{"template", "--kube-version=1.31.0"}, args...)...).CombinedOutput()
	return string(output), err
}

// renderPod returns the chart's pod, and what the agent makes of its arguments.
func renderPod(t *testing.T, args ...string) (corev1.PodTemplateSpec, options) {
	text, err := helmTemplate(t, append(args, "--show-only=templates/daemonset.yaml")...)
	require.NoError(t, err, text)
	var set struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), &set))
	t.Setenv("POD_NAMESPACE", "kube-system")
	o, err := parse(append(set.Spec.Template.Spec.Containers[0].Args, "--node=a", "--api-server=unused"))
	require.NoError(t, err)
	return set.Spec.Template, o
}

func TestTheChartsValuesReachThePod(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0", 64)
	args := []string{
		"canary", chart, "--set-literal=fixNodes=pool in (a, b)", "--set=mode=fix,exclude.namespaces={a,b},exclude.drivers={s3},silence={dead-mount:a}",
		"--set=priorityClassName=,podLabels.team=a,podAnnotations.note=b,tolerations[0].key=gpu,updateStrategy.type=OnDelete,image.digest=" + digest,
		"--set=affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0].key=pool",
	}
	for _, action := range controller.Actions {
		args = append(args, "--set=actions."+action.Value+"="+strconv.FormatBool(action.OffByDefault))
	}

	pod, o := renderPod(t, args...)

	for _, action := range controller.Actions {
		require.Equal(t, action.OffByDefault, *o.Enabled[action], action.Flag)
	}
	require.Equal(t, "unstick-agent-canary", o.DaemonSet)
	require.Equal(t, "unstick-agent-canary", pod.Spec.ServiceAccountName)
	require.Equal(t, "pool in (a,b)", o.FixNodes.String())
	require.Equal(t, [][]string{{"a", "b"}, {"s3"}, {"dead-mount:a"}}, [][]string{o.ExcludedNamespaces, o.ExcludedDrivers, o.Silenced})
	require.Equal(t, []string{"a", "b", ""}, []string{pod.Labels["team"], pod.Annotations["note"], pod.Spec.PriorityClassName})
	require.Equal(t, []corev1.Toleration{{Key: "gpu"}}, pod.Spec.Tolerations)
	require.NotNil(t, pod.Spec.Affinity.NodeAffinity)
	require.True(t, strings.HasSuffix(pod.Spec.Containers[0].Image, "@"+digest))
}

// helm upgrade --reuse-values takes the old chart's defaults in place of the new one's.
func TestTheFirstReleasesValuesGiveTodaysDefaults(t *testing.T) {
	reused := t.TempDir()
	require.NoError(t, os.CopyFS(reused, os.DirFS(chart)))
	require.NoError(t, os.WriteFile(reused+"/values.yaml", []byte(`{
		mode: observe, kubeletRoot: "", extraArgs: [], image: {repository: localhost/unstick-agent, tag: "", pullPolicy: IfNotPresent},
		imagePullSecrets: [], resources: {requests: {cpu: 10m, memory: 40Mi}}, port: 9847, hostNetwork: false, nodeSelector: {kubernetes.io/os: linux},
		podMonitor: {enabled: true, labels: {}}, alerts: {enabled: true, labels: {}}}`), 0o600))

	pod, o := renderPod(t, "unstick-agent", reused)

	wantPod, want := renderPod(t, "unstick-agent", chart)
	pod.Spec.Containers[0].Args, wantPod.Spec.Containers[0].Args = nil, nil
	require.Equal(t, wantPod, pod)
	require.Equal(t, want, o)
	require.Equal(t, map[string]string{"app.kubernetes.io/name": "unstick-agent", "app.kubernetes.io/instance": "unstick-agent"}, pod.Labels)
}

func TestATagThatYAMLReadsAsANumberIsKeptOrRefused(t *testing.T) {
	pod, _ := renderPod(t, chart, "--set-json=image.tag=20270102")
	require.True(t, strings.HasSuffix(pod.Spec.Containers[0].Image, ":20270102"), pod.Spec.Containers[0].Image)

	text, err := helmTemplate(t, chart, "--set-json=image.tag=1.10")
	require.Error(t, err)
	require.Contains(t, text, "/image/tag")
}

func TestOneAlertCanBeTurnedOff(t *testing.T) {
	text, err := helmTemplate(t, chart, "--set=alerts.enabled=true,alerts.disabled={UnstickVolumeDegraded}")

	require.NoError(t, err, text)
	require.NotContains(t, text, "UnstickVolumeDegraded")
	require.Contains(t, text, "alert: UnstickAgentDown")
}

func TestABadValueFailsTheInstallWithItsName(t *testing.T) {
	for values, name := range map[string]string{
		"mode=repair": "mode", "actions.prun=false": "prun", "actions.hold=no": "hold", "exclude.namespaces={Bank}": "namespaces",
		"silence={DeadMount}": "silence", "image.digest=latest": "digest", "alerts.disabled={Noise}": "disabled", "driverGrace=soon": "driverGrace",
		`podLabels.app\.kubernetes\.io/name=a`: "podLabels", "hostNetwork=true,updateStrategy.rollingUpdate.maxSurge=1": "maxSurge",
		"mode=null": "'mode'", "port=null": "'port'", "image=null": "'image'", "image.repository=null": "'repository'",
	} {
		text, err := helmTemplate(t, chart, "--set="+values)
		require.Error(t, err, values)
		require.Contains(t, text, name)
	}
}
