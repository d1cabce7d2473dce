package main

import (
	"go/format"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPatchesEverySupportedVersion(t *testing.T) {
	for _, version := range versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			k := newTree(t, version)
			stock := k.snapshot()

			assert.Contains(t, k.patch(exitUnpatched, "--check").stdout, "differs cmd/kubelet/app/server.go\n")
			diff := k.patch(0, "--dry-run").stdout
			require.Empty(t, k.changedSince(stock), "--check and --dry-run write nothing")

			k.patch(0)
			patched := k.snapshot()
			for _, name := range k.changedSince(stock) {
				if !strings.HasSuffix(name, "/") {
					require.Regexp(t, `\.go$`, name)
					formatted, err := format.Source([]byte(patched[name]))
					require.NoError(t, err, name)
					assert.Equal(t, string(formatted), patched[name], "%s is not formatted", name)
				}
			}
			requireWired(t, patched)

			k.patch(0, "--check")
			assert.Contains(t, k.patch(0).stdout, "already patched")
			require.Empty(t, k.changedSince(patched), "a second run changes nothing")

			undo := exec.Command("git", "-c", "core.autocrlf=false", "apply", "--reverse")
			undo.Dir, undo.Stdin = k.dir, strings.NewReader(diff)
			output, err := undo.CombinedOutput()
			require.NoError(t, err, "%s", output)
			require.Empty(t, k.changedSince(stock), "the diff is exactly what was written")
		})
	}
}

// requireWired reads the result as text, so that it shares no mistake with the patcher's search.
func requireWired(t *testing.T, files map[string]string) {
	for _, want := range []struct {
		file, text string
		count      int
	}{
		{"cmd/kubelet/app/server.go", "mountutil.New(", 1},
		{"cmd/kubelet/app/server.go", "unstick.NewSubpather(", 1},
		{"cmd/kubelet/app/server.go", "unstick.Announce(", 1},
		{"cmd/kubelet/app/server.go", "unstick.NewHostUtil(", 1},
		{"pkg/kubelet/kubelet_pods.go", "unstick.ContainerPath(", 1},
		{"pkg/volume/csi/csi_attacher.go", "unstick.ReachStaged(", 1},
		{"pkg/volume/fc/attacher.go", "mountutil.GuardFormat(", 1},
		{"pkg/volume/iscsi/attacher.go", "mountutil.GuardFormat(", 1},
		{"pkg/volume/local/local.go", "mountutil.GuardFormat(", 1},
		{"pkg/volume/util/operationexecutor/operation_generator.go", "unstick.SetUp(", 1},
		{"pkg/kubelet/kubelet.go", ".startOrphanSweeper(", 1},
		{"pkg/kubelet/kubelet_getters.go", "mountutil.Exists(", 2},
		{"pkg/kubelet/kubelet_pods.go", "defer unstick.HoldPod(", 1},
		{"pkg/kubelet/kubelet_volumes.go", ".orphanSweeper.sweep(", 1},
		{"pkg/kubelet/volumemanager/reconciler/reconciler.go", ".reconstructWithLeftovers(", 1},
		{"pkg/kubelet/volumemanager/reconciler/reconciler.go", ".cleanLeftovers(", 1},
		{"pkg/volume/csi/csi_mounter.go", ".dropBrokenMount(", 1},
		// A failed set-up may be a retry under running containers, and must never unmount.
		{"pkg/volume/csi/csi_mounter.go", "removeAfterDriver(", 1},
		{"pkg/volume/csi/csi_attacher.go", "removeAfterDriver(", 2},
		{"pkg/volume/csi/csi_attacher.go", "removeMountDir(", 2},
		{"pkg/volume/csi/csi_block.go", ".unpublishAndRemove(", 1},
		{"pkg/volume/emptydir/empty_dir.go", "unstick.RemoveEmptyDir(", 1},
		{"pkg/volume/emptydir/empty_dir.go", "fsquota.ClearQuota(", 1},
		{"pkg/volume/iscsi/attacher.go", `, "iscsi.json")`, 1},
		{"pkg/volume/iscsi/iscsi.go", `, "iscsi.json")`, 1},
		{"pkg/volume/nfs/nfs.go", "mountutil.CleanupMountWithForce(", 1},
		{"pkg/volume/util/operationexecutor/operation_generator.go", "defer unstick.HoldPod(", 2},
		{"pkg/volume/util/operationexecutor/operation_generator.go", "unstick.NewUnmounter(", 1},
		{"pkg/volume/util/operationexecutor/operation_generator.go", "unstick.UnmountDevice(", 1},
		{"pkg/volume/util/operationexecutor/operation_generator.go", "unstick.DeviceMountPath(", 1},
	} {
		assert.Equal(t, want.count, strings.Count(files[want.file], want.text), "%s in %s", want.text, want.file)
	}

	stockCall := regexp.MustCompile(`\bmount\.CleanupMount\w+\(|volumepathhandler\.NewBlockVolumePathHandler\(`)
	persistent := regexp.MustCompile(`^pkg/volume/(csi|fc|iscsi|local|nfs)/[^/]+$`)
	for name, content := range files {
		if name != "pkg/volume/util/unstick/adapters_other.go" {
			assert.Empty(t, stockCall.FindString(content), name)
		}
		if persistent.MatchString(name) {
			assert.False(t, strings.Contains(content, "os.RemoveAll(") || strings.Contains(content, "RemoveEmptyDir("), "%s deletes recursively", name)
		}
	}

	emptyDir := files["pkg/volume/emptydir/empty_dir.go"]
	assert.Regexp(t, `(?s)\) TearDownAt\(.*RemoveAll\(readyDir.*tearDownAnyMedium\(.*PathExists\(.*GetMountMedium\(`, emptyDir,
		"the ready directory goes first, and nothing that can hang comes before the library")
}

func TestSurvivesHarmlessChanges(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	require.NoError(t, os.Rename(k.path("pkg/volume/nfs/nfs.go"), k.path("pkg/volume/nfs/moved.go")))
	k.replace("pkg/volume/nfs/moved.go", `"k8s.io/mount-utils"`, `mu "k8s.io/mount-utils"`)
	k.replace("pkg/volume/nfs/moved.go", "mount.", "mu.")
	k.replace("pkg/volume/util/operationexecutor/operation_generator.go", "volumeToUnmount", "leaving")
	const extra = "package extra\n\nimport \"k8s.io/mount-utils\"\n\nvar err = mount.CleanupMountPoint(\"\", nil, true)\n"
	k.write("pkg/volume/extra/extra.go", extra)
	k.write("pkg/volume/extra/extra_test.go", extra)

	k.patch(0)

	assert.Contains(t, k.read("pkg/volume/nfs/moved.go"), "mountutil.CleanupMountWithForce(")
	assert.Contains(t, k.read("pkg/volume/util/operationexecutor/operation_generator.go"), "leaving.VolumeSpec)")
	assert.Contains(t, k.read("pkg/volume/extra/extra.go"), "mountutil.CleanupMountPoint(")
	assert.Equal(t, extra, k.read("pkg/volume/extra/extra_test.go"))
}

func TestNamesEveryChangedSiteAndWritesNothing(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	require.NoError(t, os.RemoveAll(k.path("pkg/volume/flexvolume")))
	k.replace("pkg/volume/iscsi/attacher.go", "os.RemoveAll(", "os.Remove(")
	k.replace("pkg/volume/emptydir/empty_dir.go", ".teardownTmpfsOrHugetlbfs(", ".shred(")
	k.replace("pkg/kubelet/kubelet_pods.go", "makePodDataDirs", "makeDirs")
	k.replace("pkg/volume/csi/csi_plugin.go", ".GetMountRefs(", ".Refs(")
	k.write("pkg/volume/nfs/broken.go", "package nfs\nfunc {")
	k.write("pkg/volume/local/unstick.go", "package local\n")
	before := k.snapshot()

	for _, flags := range [][]string{nil, {"--dry-run"}, {"--check"}} {
		got := k.patch(exitFailure, flags...)
		assert.Empty(t, got.stdout)
		for _, want := range []string{
			`pkg/volume/flexvolume, mount point clean-up: `,
			`removal of a plugin's directory: iscsiDetacher.UnmountDevice has changed \(pkg/volume/iscsi/attacher.go:\d+\): calls to os.RemoveAll: found 0`,
			`emptyDir teardown: emptyDir.TearDownAt has changed .*would skip its call to ed.shred`,
			`pod set-up lock: Kubelet.makePodDataDirs is missing`,
			`references before unstaging: .*does not call GetMountRefs`,
			`not valid Go: pkg/volume/nfs/broken.go:2`,
			`pkg/volume/local/unstick.go exists, and unstick-patch did not write it`,
		} {
			assert.Regexp(t, want, got.stderr)
		}
	}
	require.Empty(t, k.changedSince(before))
}

func TestFinishesAnInterruptedOrOlderPatch(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	stock := k.snapshot()
	k.patch(0)
	patched := k.snapshot()

	k.write("pkg/kubelet/kubelet.go", stock["pkg/kubelet/kubelet.go"])
	k.write("pkg/kubelet/.kubelet.go.unstick-patch", "cut sho")
	k.write("pkg/volume/local/unstick.go", patched["pkg/volume/local/unstick.go"]+"// older\n")
	require.NoError(t, os.Remove(k.path("pkg/volume/emptydir/unstick.go")))

	assert.Equal(t, "differs pkg/kubelet/kubelet.go\nmissing pkg/volume/emptydir/unstick.go\ndiffers pkg/volume/local/unstick.go\n",
		k.patch(exitUnpatched, "--check").stdout)
	k.patch(0)
	require.Empty(t, k.changedSince(patched))
}

func TestWritesNothingIfAnyFileIsReadOnly(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	require.NoError(t, os.Chmod(k.path("pkg/volume/util/subpath/subpath_linux.go"), 0o444))
	before := k.snapshot()

	assert.Regexp(t, `nothing was written: .*subpath_linux.go is read-only.*chmod`, k.patch(exitFailure).stderr)
	require.Empty(t, k.changedSince(before))
}

func TestPrintsTheCommandsForThisKindOfTree(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	const get = "\tgo get github.com/unstick/unstick@latest\n\tgo mod tidy\n"

	moduleCopy := k.patch(0).stdout
	assert.True(t, strings.HasSuffix(moduleCopy, "\tcd '"+k.dir+"'\n"+get), moduleCopy)
	assert.Contains(t, moduleCopy, "has no staging directories")

	k.write("staging/src/README", "")
	k.write("vendor/modules.txt", "")
	vendored := k.patch(0).stdout
	assert.True(t, strings.HasSuffix(vendored, get+"\tgo mod vendor\n"), vendored)
	assert.NotContains(t, vendored, "staging")

	k.write("go.work", "")
	assert.Regexp(t, `\tgo mod edit -require=\S+/unstick@v0.0.0 '?-replace=\S+/unstick=.+\n\tgo mod tidy\n\tgo work vendor\n$`,
		k.patch(0, "--library", "../..").stdout)
}
