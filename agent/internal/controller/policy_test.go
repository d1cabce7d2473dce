package controller

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/unstick/unstick/agent/internal/cluster"
)

func allowingAll() Policy {
	p := Policy{Fix: true, FixNodes: labels.Everything(), Enabled: map[*Action]*bool{}}
	for _, action := range Actions {
		p.Enabled[action] = new(true)
	}
	return p
}

func TestRefusal(t *testing.T) {
	for want, c := range map[string]struct {
		change func(*Policy, *subject)
		// finishes says that a pod which waits for its hold is released all the same.
		finishes bool
	}{
		"set the chart's mode to fix":                {func(p *Policy, _ *subject) { p.Fix = false }, false},
		"set the chart's actions.release to true":    {func(p *Policy, _ *subject) { p.Enabled[release] = new(false) }, false},
		"take s3 out of the chart's exclude.drivers": {func(p *Policy, _ *subject) { p.ExcludedDrivers = []string{"gcs", "s3"} }, false},
		notYet:                                   {func(_ *Policy, s *subject) { s.node = nil }, true},
		"give the node labels that match pool=a": {func(p *Policy, _ *subject) { p.FixNodes = labels.Set{"pool": "a"}.AsSelector() }, true},
		"take shop out of the chart's exclude.namespaces":        {func(p *Policy, _ *subject) { p.ExcludedNamespaces = []string{"shop"} }, true},
		"run: kubectl annotate pod -n shop db-0 unstick/ignore-": {func(_ *Policy, s *subject) { s.pod.Ignored = true }, true},
		"run: kubectl annotate node a unstick/ignore-": {func(_ *Policy, s *subject) {
			s.node.Name, s.node.Annotations = "a", map[string]string{cluster.IgnoreAnnotation: "True"}
		}, true},
		"": {func(p *Policy, _ *subject) {
			p.ExcludedDrivers, p.ExcludedNamespaces = []string{"gcs"}, []string{"bank"}
		}, true},
	} {
		p, s := allowingAll(), subject{node: &corev1.Node{}, pod: deleted, drivers: []string{"s3"}}
		c.change(&p, &s)
		require.Equal(t, want, p.refusal(release, s))

		s.asked = true
		require.Equal(t, c.finishes, p.refusal(release, s) == "", want)
		if c.finishes {
			require.Equal(t, want, p.refusal(releasePersistent, s))
		}
	}
}
