package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

// advised scans, and returns the first finding, whose remedy must be the one that is wanted.
type advised func(args ...string) findingReport

// followers holds, for each remedy, a node that calls for it and an operator who follows it. data is a directory of the
// host that must not lose a file. The kubelet's part is played by stockTeardown.
var followers = map[codes.Remedy]func(t *testing.T, r *rig, data string, scan advised){
	codes.Release: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("ci", "builder")
		r.Bind(data, r.PodVolume(pod, "empty-dir", "work"), "out")
		require.False(t, scan().NextIsSafe)
		list := r.runningList(item(pod, "ci", "builder", deletedAgo(day)))
		f := scan("--pods", list)
		require.True(t, f.NextIsSafe)
		r.follow(exitClean, f.Next)
		require.Equal(t, []string{"note waiting-for-kubelet"}, r.scan(exitClean, "--pods", list).verdicts())
		r.stockTeardown(pod)
	},
	codes.StopThenRelease: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("ci", "builder")
		r.Bind(data, r.PodVolume(pod, "empty-dir", "work"), "out")
		r.DeadFUSE(r.CSIVolume(pod, "pv"))
		r.PodVolume(pod, "secret", "token")
		process := r.RunIn(pod)
		f := scan()
		require.Equal(t, codes.DataAtRisk, f.Severity)
		require.False(t, f.NextIsSafe)
		for _, text := range []string{r.run(exitProblems, "scan").stdout, r.run(exitProblems, "scan", "-o", "json").stdout, r.follow(exitFailed, f.Next, "--yes").stderr} {
			require.Contains(t, text, "do not delete it yet")
			require.NotRegexp(t, "once the pod is deleted|delete the pod|kubectl delete", text)
		}
		process.Stop()
		r.follow(exitClean, f.Next, "--yes")
		r.stockTeardown(pod)
	},
	codes.DeleteThenRelease: func(_ *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "web-0")
		r.Bind(data, r.Bind(data, r.CSIVolume(pod, "pv")))
		r.stuck(pod)
		process := r.RunIn(pod)
		f := scan()
		process.Stop()
		r.follow(exitClean, f.Next, "--yes")
		r.stockTeardown(pod)
	},
	codes.ForceRelease: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "web-0")
		r.Bind(data, r.CSIVolume(pod, "sound"))
		process := r.killedIn(pod, r.CSIVolume(pod, "pv"))
		f := scan("--probe-timeout=300ms")
		require.False(t, f.NextIsSafe)
		r.follow(exitClean, f.Next, "--yes")
		require.ErrorContains(t, process.Wait(), "killed")
		r.stockTeardown(pod)
	},
	codes.ReleaseStaged: func(t *testing.T, r *rig, data string, scan advised) {
		driver, pod := r.Driver("blob.csi.azure.com").Register(), r.startedPod("shop", "web-0")
		staged := r.DeadFUSE(driver.Staged("pv")).Path
		r.Bind(staged, driver.Target(pod, "pv"))
		r.Bind(data, driver.Target(pod, "sound"))
		f := scan("--pods", r.runningList(item(pod, "shop", "web-0", deletedAgo(day))))
		require.True(t, f.NextIsSafe)
		r.follow(exitClean, f.Next)
		r.RequireGone(staged)
		require.FileExists(t, filepath.Join(filepath.Dir(staged), "vol_data.json"))
		r.stockTeardown(pod)
	},
	codes.RecreatePod: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "web-0")
		r.Bind(data, r.CSIVolume(pod, "sound"))
		r.CSIVolume(pod, "unmounted")
		process := r.RunIn(pod)
		require.Equal(t, "kubectl delete pod --namespace=shop -- web-0", scan().Next)
		process.Stop()
		r.stockTeardown(pod)
	},
	codes.StopHolder: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		holder := r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, r.Bind(data, r.CSIVolume(pod, "pv")))
		require.Equal(t, holder.PID, scan().Holders[0].PID)
		holder.Stop()
		r.stockTeardown(pod)
	},
	codes.Thaw: func(t *testing.T, r *rig, _ string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		disk := r.CSIVolume(pod, "pv")
		r.Disk(disk)
		writer := r.blockInFrozen(disk, "descriptor", func(int) {})
		f := scan()
		require.Equal(t, "fsfreeze -u '"+disk+"'", f.Next)
		r.follow(exitClean, f.Next)
		require.NoError(t, writer.Wait())
		r.stockTeardown(pod)
	},
	codes.MoveFiles: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		r.Bind(data, r.CSIVolume(pod, "sound"))
		file := r.Write("written while the volume was away", r.CSIVolume(pod, "pv"), "log")
		process := r.RunIn(pod)
		require.Contains(t, scan().Advice.Text, "do not delete the pod yet")
		process.Stop()
		r.Run("mv", filepath.Join(scan().Path, filepath.Base(file)), r.Host)
		r.stockTeardown(pod)
		require.FileExists(t, filepath.Join(r.Host, "log"))
	},
	codes.Prune: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		r.Bind(data, r.PodVolume(pod, "nfs", "share"))
		r.Backdate(pod, day)
		list := r.runningList()
		require.False(t, scan("--pods", list).NextIsSafe, "with logs it may be alive")
		r.Must(os.Remove(filepath.Join(r.logs, "shop_db-0_"+uid(pod))))
		f := scan("--pods", list)
		require.Equal(t, codes.OrphanedPod, f.Code)
		require.True(t, f.NextIsSafe)
		r.follow(exitClean, f.Next)
		r.RequireGone(pod)
	},
	codes.BypassDriver: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		target := r.Bind(data, r.CSIVolume(pod, "pv"))
		r.Must(os.Truncate(filepath.Join(target, "../vol_data.json"), 9))
		r.Backdate(pod, day)
		f := scan("--pods", r.runningList())
		require.False(t, f.NextIsSafe)
		r.follow(exitClean, f.Next, "--yes")
		r.RequireGone(pod)
	},
	codes.RestoreDriver: func(t *testing.T, r *rig, data string, scan advised) {
		driver, back, never := r.Driver("ebs.csi.aws.com"), r.startedPod("shop", "db-0"), r.startedPod("shop", "db-1")
		r.Bind(data, driver.Target(back, "a"))
		r.Bind(data, driver.Target(never, "b"))
		r.Backdate(never, day)
		list := r.runningList(item(back, "shop", "db-0", deletedAgo(day)))
		require.Len(t, scan("--pods", list).Pods, 2)
		r.run(exitClean, "prune", "--yes", "--pods", list, "--bypass-driver", uid(never))
		r.RequireGone(never)
		driver.Register()
		r.stockTeardown(back)
	},
	codes.RestartKubelet: func(_ *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		r.Bind(data, r.Driver("ebs.csi.aws.com").Register().Target(pod, "pv"))
		scan("--pods", r.runningList(item(pod, "shop", "db-0", deletedAgo(day))))
		r.stockTeardown(pod)
	},
	codes.ReuseVolume: func(_ *testing.T, r *rig, data string, scan advised) {
		driver := r.Driver("ebs.csi.aws.com").Register()
		staged := r.Bind(data, driver.Staged("pv"))
		scan()
		pod := r.startedPod("shop", "db-0")
		r.Bind(staged, driver.Target(pod, "pv"))
		r.run(exitClean, "scan")
		r.stockTeardown(pod)
		r.Run("umount", staged)
	},
	codes.DetachLoop: func(t *testing.T, r *rig, _ string, scan advised) {
		device, pods := r.Device(1), []string{r.Pod(), r.Pod()}
		var loops []string
		for _, pod := range pods {
			loops = append(loops, r.loseMapFile(r.CSIBlock(pod, "pv", device)))
		}
		require.Contains(t, scan().Detail, loops[0])
		require.Contains(t, r.prune(exitProblems, r.list(), "--bypass-driver").stdout, "losetup --detach")
		require.Len(t, r.PodLoops(), 2)
		r.Run("losetup", append([]string{"--detach"}, loops...)...)
		r.Eventually("the loops are gone", func() bool { return len(r.PodLoops()) == 0 })
		r.prune(exitClean, r.list(), "--bypass-driver")
	},
	codes.Inspect: func(t *testing.T, r *rig, data string, scan advised) {
		pod := r.startedPod("shop", "db-0")
		link := r.Symlink(data, pod, "volumes/kubernetes.io~empty-dir")
		r.RunIn(pod)
		f := scan()
		require.Empty(t, f.Next)
		r.Must(os.Remove(link))
	},
	codes.Wait: func(_ *testing.T, r *rig, data string, scan advised) {
		target := r.CSIVolume(r.Pod(), "pv")
		scan()
		r.Bind(data, target)
	},
}

// loseMapFile unmounts a map file lazily and removes it, and returns its loop device.
func (r *rig) loseMapFile(mapped scratchnode.Mapped) string {
	r.Must(unix.Unmount(mapped.Map, unix.MNT_DETACH))
	r.Must(os.Remove(mapped.Map))
	return mapped.Loop
}

func TestFollowingAdviceClearsTheProblemAndLosesNothing(t *testing.T) {
	for _, remedy := range declaredCodes(t)["Remedy"] {
		t.Run(remedy, func(t *testing.T) {
			t.Parallel()
			follower, code := followers[codes.Remedy(remedy)], exitProblems
			require.NotNil(t, follower, "each remedy needs somebody who follows it")
			if remedy == string(codes.Wait) {
				code = exitClean
			}
			r := newRig(t)
			data := r.HostDir("db", "logs/today")

			follower(t, r, data, func(args ...string) findingReport {
				found := r.scan(code, args...)
				require.EqualValues(t, remedy, found.about()[0].Advice.Remedy, "%+v", found.about())
				return found.about()[0]
			})

			r.RequireIntact(data)
			r.run(exitClean, "scan")
		})
	}
}

// declaredCodes returns the values of package codes, by their type.
func declaredCodes(t *testing.T) map[string][]string {
	files, err := filepath.Glob("../../reconstruct/codes/*.go")
	require.NoError(t, err)
	found := map[string][]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok {
				value, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
				require.NoError(t, err)
				found[spec.Type.(*ast.Ident).Name] = append(found[spec.Type.(*ast.Ident).Name], value)
			}
		}
	}
	require.Len(t, found, 7)
	return found
}

func TestTheManualHasEveryCode(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operators.md")
	require.NoError(t, err)
	for _, values := range declaredCodes(t) {
		for _, value := range values {
			require.Regexp(t, "(?m)^\\|[^|]*`"+value+"`", string(manual))
		}
	}
}
