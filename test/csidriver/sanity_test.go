package csidriver_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
	upstream "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// TestSanity runs all of csi-sanity. Upstream's mounter is the control: a
// failure on both is the driver's fault, and on ours alone the library's.
func TestSanity(t *testing.T) {
	specs := map[string]int{}
	var suites []string
	kinds := []string{"mount", "block"}
	if _, err := exec.LookPath("bindfs"); err == nil {
		kinds = append(kinds, "fuse")
	} else {
		t.Run("fuse", func(t *testing.T) { scratchnode.NeedProgram(t, "bindfs") })
	}
	for name, mounter := range map[string]mountutil.Interface{"unstick": mountutil.New(""), "upstream": upstream.New("")} {
		for _, kind := range kinds {
			n := newNode(t, mounter)
			config := sanity.NewTestConfig()
			config.Address = "unix://" + n.socket
			config.StagingPath, config.TargetPath = filepath.Join(n.dir, "staging"), filepath.Join(n.dir, "pod")
			config.TestVolumeAccessType, config.TestVolumeSize = kind, volumeSize
			if kind == "fuse" {
				config.TestVolumeAccessType, config.TestVolumeParameters = "mount", map[string]string{"fuse": "bindfs"}
			}

			// Ginkgo runs once in a process, so all are parts of one suite.
			suite := name + " " + kind
			suites = append(suites, suite)
			ginkgo.Describe(suite, func() {
				t.Cleanup(sanity.GinkgoTest(&config).Finalize)
				ginkgo.ReportAfterEach(func(spec ginkgo.SpecReport) {
					if spec.State.String() == "passed" && spec.ContainerHierarchyTexts[1] == "Node Service" {
						specs[suite]++
					}
				})
			})
		}
	}
	gomega.RegisterFailHandler(ginkgo.Fail)
	suiteConfig, reporterConfig := ginkgo.GinkgoConfiguration()
	reporterConfig.Succinct, reporterConfig.SilenceSkips, reporterConfig.NoColor = true, true, true
	ginkgo.RunSpecs(t, "csi-sanity", suiteConfig, reporterConfig)

	// csi-sanity skips what a driver does not advertise, so a pass alone says little.
	for _, suite := range suites {
		t.Logf("%s: %d node tests passed", suite, specs[suite])
		require.GreaterOrEqual(t, specs[suite], 21, suite)
	}
}
