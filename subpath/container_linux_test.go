package subpath_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/subpath"
)

func (p *pod) prepareFor(volume, container string) string {
	p.t.Helper()
	request := p.request("sub")
	request.VolumeName, request.ContainerName = volume, container
	target, _, err := p.PrepareSafeSubpath(request)
	require.NoError(p.t, err)
	return target
}

func (p *pod) cleanContainer(name string) error {
	return p.Interface.(subpath.ContainerSubPathCleaner).CleanContainerSubPaths(p.dir, name)
}

func TestCleanContainerLeavesTheOtherContainers(t *testing.T) {
	p := newPod(t)
	require.NoError(t, p.cleanContainer("app"), "there is nothing to clean yet")
	plain := p.prepareFor("data", "app")
	p.HungFUSE(p.dir, "volume-subpaths", "logs", "app", "1")
	others := []string{p.prepareFor("data", "sidecar"), p.prepareFor("disks/app/d", "sidecar")}

	require.NoError(t, p.cleanContainer("app"))

	p.RequireGone(filepath.Dir(plain))
	p.RequireGone(filepath.Join(p.dir, "volume-subpaths", "logs"))
	for _, target := range others {
		p.RequireMounted(1, target)
	}
	p.RequireIntact(p.volume)
}

func TestCleanContainerRefusesANameThatLeadsElsewhere(t *testing.T) {
	p := newPod(t)
	target := p.prepare("sub")
	for _, name := range []string{"", ".", "..", "app/0"} {
		require.Error(t, p.cleanContainer(name), name)
	}
	p.RequireMounted(1, target)
}
