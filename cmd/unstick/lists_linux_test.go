package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/reconstruct/codes"
)

func TestAListOfOneNamespaceDoesNotPruneTheOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ours, named, nameless := r.startedPod("shop", "web-0"), r.startedPod("bank", "db-0"), r.Pod()
	files := []string{r.Fill(r.PodVolume(named, "empty-dir", "wal"), "1"), r.Fill(r.PodVolume(nameless, "empty-dir", "wal"), "1")}
	r.Backdate(named, day)
	list := r.Write(listOf(item(ours, "shop", "web-0", "")), r.Base, "pods.json")

	refusal := r.prune(exitFailed, list).stderr
	require.Contains(t, refusal, "only namespace shop")
	require.Contains(t, refusal, uid(nameless))
	require.Contains(t, r.scan(exitClean, "--pods", list).verdicts(), "note partial-list")
	r.RunIn(ours)
	require.Contains(t, r.prune(exitFailed, list).stderr, "bank/db-0")
	r.RequireIntact(files...)

	r.prune(exitClean, list, "bank/db-0")
	r.RequireGone(named)
	r.prune(exitClean, list)
	r.RequireGone(nameless)
}

func TestAListThatCannotBeReadAgainIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan := r.Pod()
	r.PodVolume(orphan, "empty-dir", "scratch")
	r.Backdate(orphan, day)
	list, pipe := r.runningList(), r.Base+"/pipe"
	require.True(t, r.scan(exitProblems, "--pods", list).Pods[0].NextIsSafe)

	for file, script := range map[string]string{"/dev/stdin": "exec <" + list, "/dev/fd/7": "exec 7<" + list, pipe: "mkfifo " + pipe + "; { cat " + list + " >" + pipe + " & }"} {
		found := decode[scanReport](t, r.runCommand(exitProblems, wrapped(r.command("scan", "-o", "json", "--pods", file), script))).Pods[0]
		require.False(t, found.NextIsSafe, file)
		require.NotContains(t, found.Next, file)
	}
}

func TestAListedPodWithoutADirectoryIsSaidToHaveNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	list := r.list(item("11111111-2222-3333-4444-555555555555", "bank", "db-0", ""))

	require.Contains(t, r.run(exitFailed, "scan", "--pods", list, "bank/db-0").stderr, "on node worker-1, and has no directory")
	require.Contains(t, r.run(exitFailed, "scan", "--pods", list, "shop/db-0").stderr, "no pod on this node")
}

func TestEachFormOfAList(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Pod()
	r.stuck(pod)
	r.name(r.Pod(), "shop", "has-logs")
	one := item(pod, "shop", "db-0", deletedAgo(day))
	yaml := fmt.Sprintf("apiVersion: v1\nitems:\n- metadata:\n    deletionTimestamp: \"2020-03-02T11:40:37Z\"\n    name: db-0\n    namespace: shop\n    uid: %s\n"+
		"- metadata: {name: dns, namespace: kube-system, uid: a}\nkind: List\n", uid(pod))
	crictl := fmt.Sprintf(`{"items":[{"id":"1f","metadata":{"name":"db-0","uid":%q,"namespace":"shop","attempt":0},"state":"SANDBOX_NOTREADY"}]}`, uid(pod))
	for content, refusal := range map[string]string{
		yaml: "", "[" + one + "," + elsewhere + "]": "", "Warning: the version is old\n" + podList(one): "",
		one: "single pod", crictl: "gives names only",
	} {
		// In this order, since a pod that is newer than the list is no orphan.
		orphan, list := r.Pod(), r.Write(content, r.Base, "pods")

		found := r.scan(exitProblems, "--pods", list, "shop/db-0")
		require.Equal(t, "db-0", found.Findings[0].Pods[0].Name)
		require.Equal(t, content != crictl, found.Pods[0].NextIsSafe, content)

		if refusal == "" {
			r.prune(exitClean, list)
		} else {
			require.Contains(t, r.prune(exitFailed, list, uid(orphan)).stderr, refusal)
		}
		require.Equal(t, refusal != "", r.Exists(orphan))
	}
	require.Contains(t, r.run(exitFailed, "release", "--deleted", "--pods", r.Write(crictl, r.Base, "pods")).stderr, "crictl")
}

func TestReleaseOfAllDeletedPodsGoesOnPastOneThatRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	running, deleted, alive, other := r.UniquePod(), r.Pod(), r.Pod(), r.Pod()
	buckets := map[string]string{}
	for _, pod := range []string{running, deleted, alive, other} {
		buckets[pod] = r.stuck(pod)
	}
	process := r.RunIn(running)
	list := r.list(item(running, "shop", "a", deletedAgo(day)), item(deleted, "shop", "b", deletedAgo(day)),
		item(alive, "shop", "c", ""), item(other, "bank", "d", deletedAgo(day)))

	got := decode[planReport](t, r.run(exitProblems, "release", "--deleted", "-n", "shop", "--pods", list, "-o", "json"))

	require.Equal(t, "worker-1", got.Node)
	require.Equal(t, codes.HasProcesses, got.Kept[0].Code)
	require.Equal(t, codes.ReleaseMount, got.Steps[0].Code)
	require.Empty(t, got.Warnings)
	require.Contains(t, got.Then, "The kubelet tries again")
	r.RequireGone(buckets[deleted])
	require.Len(t, r.Mounts(r.Root+"/pods"), 3)

	process.Stop()
	r.run(exitClean, "release", "--deleted", "--pods", list)
	require.Len(t, r.Mounts(r.Root+"/pods"), 1)
	r.RequireMounted(1, buckets[alive])
}

func TestAPodIsFoundByWhateverAnOperatorHasAtHand(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	long := strings.Repeat("a", 62) + "-worker-7xk2p"
	named, truncated, qualified, account := r.startedPod("shop", "web-0"), r.Pod(), r.Pod(), r.Pod()
	r.startedPod("dev", "twin")
	r.startedPod("shop", "twin")
	r.hosts(truncated, strings.Repeat("a", 62))
	r.hosts(qualified, "db-0.db.bank.svc.cluster.local\tdb-0")
	r.hosts(account, "api-0")
	r.serviceAccount(account, "bank")
	link := r.Symlink(r.Root, r.Base, "link")

	for args, pod := range map[string]string{
		"web-0": named, "-n shop web-0": named, "pod/web-0": named, "shop/" + long: truncated, "bank/db-0": qualified, "-n bank api-0": account,
		named: named, named + "/": named, named + "/volumes/x": named, "pods/" + uid(named): named, filepath.Join(link, "pods", uid(named)): named,
	} {
		found := r.scan(exitClean, strings.Fields(args)...)
		require.Len(t, found.Pods, 1, args)
		require.EqualValues(t, uid(pod), found.Pods[0].UID, args)
	}
	for args, message := range map[string]string{
		"typo/web-0": "in namespace shop", "-n typo web-0": "in namespace shop", "typo/db-0": "in namespace bank", "typo/api-0": "in namespace bank",
		"-n dev shop/web-0": "no pod", "-n dev " + uid(named): "no pod", "twin": "several pods", r.Root + "/pods": "no pod",
	} {
		require.Contains(t, r.run(exitFailed, append([]string{"release", "--yes"}, strings.Fields(args)...)...).stderr, message, args)
	}
	inside := r.command("scan", "-o", "json", ".")
	inside.Dir = named
	require.EqualValues(t, uid(named), decode[scanReport](t, r.runCommand(exitClean, inside)).Pods[0].UID)
}

func TestPruneTakesTheOrphanOfADriverThatDoesNotStage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, orphan := r.Driver("efs.csi.aws.com").Register(), r.Pod()
	placeholder := driver.Placeholder("pv")
	r.Mkdir(driver.Target(orphan, "pv"))

	r.prune(exitClean, r.list())

	r.RequireGone(orphan)
	require.DirExists(t, placeholder)
}

func TestPruneDetachesALoopThatCanOnlyBeThePods(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan, living, device := r.Pod(), r.Pod(), r.Device(1)
	r.loseMapFile(r.CSIBlock(orphan, "pv", device))
	theirs := r.CSIBlock(living, "pv", device)
	unrelated := r.loseMapFile(r.CSIBlock(living, "other", r.Device(1)))
	list := r.list(listed(living, ""))

	// losetup keeps 63 bytes of the path, and so names this root only if the temporary directory's name is short.
	if len(r.Root+"/plugins/") >= 63 {
		r.prune(exitProblems, list, "--bypass-driver")
		require.Len(t, r.PodLoops(), 3)
		return
	}
	r.prune(exitClean, list, "--bypass-driver")

	r.RequireGone(orphan)
	var left []string
	for _, loop := range r.PodLoops() {
		left = append(left, loop.Device)
	}
	require.ElementsMatch(t, []string{theirs.Loop, unrelated}, left)
	_, err := os.Stat(theirs.Link)
	require.NoError(t, err)
}

func TestPruneLeavesALoopThatCouldBeAnotherPods(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan, living, device := r.Pod(), r.Pod(), r.Device(1)
	r.Run("losetup", "--detach", r.CSIBlock(orphan, "pv", device).Loop)
	r.Eventually("the orphan has no loop", func() bool { return len(r.PodLoops()) == 0 })
	theirs := r.loseMapFile(r.CSIBlock(living, "pv", device))

	kept := decode[planReport](t, r.prune(exitProblems, r.list(listed(living, "")), "--bypass-driver", "-o", "json")).Kept

	require.Equal(t, codes.MayOwnLoop, kept[0].Code)
	require.Contains(t, kept[0].Reason, theirs)
	require.Len(t, r.PodLoops(), 1)
}

func TestANamedPipeWithoutAWriterEndsWithTheTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pipe := r.Base + "/pipe"
	r.Run("mkfifo", pipe)

	require.Contains(t, r.run(exitFailed, "scan", "--timeout=100ms", "--pods", pipe).stderr, "start its writer")
}

func TestANameFitsAStatefulSetsStuckPodAndItsSuccessor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stuck, successor := r.UniquePod(), r.startedPod("shop", "db-0")
	r.hosts(stuck, "db-0")
	dead, own := r.stuck(stuck), r.Tmpfs(r.PodVolume(successor, "empty-dir", "scratch"), "own")

	for _, more := range [][]string{nil, {"--pods", r.list(item(successor, "shop", "db-0", ""))}} {
		require.Len(t, r.scan(exitProblems, append(more, "shop/db-0")...).Pods, 2)
		refusal := r.run(exitFailed, append([]string{"release", "--yes", "shop/db-0"}, more...)...).stderr
		require.Contains(t, refusal, uid(stuck))
		require.Contains(t, refusal, uid(successor))
	}
	r.RequireMounted(1, dead)
	r.RequireMounted(1, own)
}
