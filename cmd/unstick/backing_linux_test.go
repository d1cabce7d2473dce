package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestPruneKeepsAnOrphansEmptyDirThatHoldsARunningPodsVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, user, plain := r.Pod(), r.UniquePod(), r.Pod()
	data := r.Fill(r.Mkdir(r.PodVolume(driver, "empty-dir", "state"), "v"), "db")
	r.Bind(data, r.Driver(scratchnode.CSIDriver).Register().Target(user, "pv"))
	own := r.PodVolume(plain, "empty-dir", "scratch")
	r.Bind(own, plain, "volume-subpaths/scratch/app/0")
	r.Bind(own, r.Base, "container/scratch")
	r.RunIn(r.name(user, "shop", "listed"))
	r.Backdate(driver, day)
	list := r.list(listed(user, ""))

	found := r.scan(exitProblems, "--pods", list, uid(driver))
	require.Equal(t, []string{"data-at-risk orphaned-pod"}, found.verdicts())
	require.False(t, found.Pods[0].NextIsSafe)
	require.Equal(t, codes.BacksVolume, decode[planReport](t, r.prune(exitProblems, list, "-o", "json")).Kept[0].Code)

	r.RequireIntact(data)
	r.RequireGone(plain)
}

func TestAPlanKeepsAnEmptyDirThatHasBecomeAVolumeSinceTheScan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	data := r.Fill(r.PodVolume(r.Pod(), "empty-dir", "state"), "db")
	node, err := reconstruct.Scan(t.Context(), r.Root)
	require.NoError(t, err)
	plan := node.PlanRemoval([]types.UID{node.Pods[0].UID})
	r.Bind(data, r.CSIVolume(r.Pod(), "pv"))

	require.ErrorContains(t, plan.Apply(t.Context()), "holds the data of")

	r.RequireIntact(data)
}

func TestResetKeepsAVolumeWhoseDataIsUnderTheRoot(t *testing.T) {
	for name, give := range map[string]func(r *rig) (data string){
		"a pod's emptyDir": func(r *rig) string {
			data := r.Fill(r.Mkdir(r.PodVolume(r.Pod(), "empty-dir", "state"), "v"), "db")
			r.Bind(data, r.CSIVolume(r.Pod(), "pv"))
			return data
		},
		"a staged bind": func(r *rig) string {
			return r.Bind(r.Fill(r.Mkdir(r.Root, "localpv/v"), "db"), r.CSIStaged("pv"))
		},
		"an image": func(r *rig) string {
			image := r.Write(strings.Repeat("\x00", 2<<20), r.Root, "images/v.img")
			r.Run("mkfs.ext4", "-q", "-O", "^has_journal", image)
			return r.Mount(r.Losetup(image), "ext4", 0, "", r.CSIStaged("pv"))
		},
		"an overlay": func(r *rig) string {
			layers := "lowerdir=" + r.HostDir("base") + ",upperdir=" + r.Mkdir(r.Root, "ov/u") + ",workdir=" + r.Mkdir(r.Root, "ov/w")
			return r.Mount("overlay", "overlay", 0, layers, r.CSIVolume(r.Pod(), "pv"))
		},
		"a symlink": func(r *rig) string {
			data := r.Fill(r.Mkdir(r.Root, "localpv/v"), "db")
			r.Symlink(data, r.Driver("link.csi.example.com").Target(r.Pod(), "pv"))
			return data
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			file := r.Write("rows", give(r), "table")

			for _, bypass := range []string{"--bypass-driver=false", "--bypass-driver", "--bypass-driver"} {
				got := r.run(exitProblems, "reset", "--yes", bypass, "-o", "json")
				require.Contains(t, got.stdout, codes.DataUnderRoot)
				require.NotContains(t, got.stderr, "FAILED  ")
				require.FileExists(t, file)
			}
		})
	}
}

func TestResetSaysThatAMountOnTheRootStays(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	disk := r.Mkdir(r.Base, "big-disk")
	r.Mkdir(disk, "pods")
	r.Bind(disk, r.Root)

	got := decode[planReport](t, r.run(exitClean, "reset", "--yes", "-o", "json"))

	require.Equal(t, codes.RootMount, got.Spared[0].Code)
	require.Regexp(t, "mount stays.*big-disk", got.Then)
}

func TestScanFindsARunningPodThatLacksItsVolume(t *testing.T) {
	for name, c := range map[string]struct {
		give func(r *rig, staged, target string)
		want []string
	}{
		"nothing is mounted": {func(r *rig, _, target string) { r.Fill(target, "db") }, []string{"data-at-risk files-in-mount-point"}},
		"a bind of the bare staging point": {func(r *rig, staged, target string) {
			r.Fill(r.Bind(staged, target), "db")
		}, []string{"data-at-risk files-in-mount-point"}},
		"a bind of a deleted directory": {func(r *rig, _, target string) {
			r.Bind(r.Mkdir(r.Host, "v"), target)
			r.Must(os.Remove(r.Host + "/v"))
		}, []string{"degraded dead-mount"}},
		"files beside damaged metadata": {func(r *rig, _, target string) {
			r.Must(os.Truncate(r.Fill(target, "db")+"/../vol_data.json", 9))
		}, []string{"data-at-risk files-in-mount-point", "degraded bad-metadata"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			driver, pod := r.Driver(scratchnode.CSIDriver).Register(), r.startedPod("shop", "db-0")
			c.give(r, driver.Staged("pv"), driver.Target(pod, "pv"))
			r.RunIn(pod)

			require.Equal(t, c.want, r.scan(exitProblems, "shop/db-0").verdicts())
		})
	}
}
