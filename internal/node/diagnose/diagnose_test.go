package diagnose_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	st "github.com/unstick/unstick/internal/testutil/surveytest"
	"github.com/unstick/unstick/reconstruct/codes"
)

// life is a state of a pod, on the node and in the list.
type life func(p *survey.Pod, list *diagnose.PodList)

func listedAs(listed diagnose.ListedPod) life {
	return func(p *survey.Pod, list *diagnose.PodList) { list.At, list.Pods[types.UID(p.UID)] = st.Now, listed }
}

var lives = map[string]life{
	"running":  func(p *survey.Pod, _ *diagnose.PodList) { st.Run(p) },
	"idle":     func(*survey.Pod, *diagnose.PodList) {},
	"new":      func(p *survey.Pod, _ *diagnose.PodList) { p.Birth.Time, p.HasRun = st.Now.Add(-time.Second), false },
	"released": func(p *survey.Pod, _ *diagnose.PodList) { p.ReleasedAt = st.Now.Add(-time.Minute) },
	"killed":   func(p *survey.Pod, _ *diagnose.PodList) { st.Run(p).Processes[0].Killed = true },
	"alive":    listedAs(diagnose.ListedPod{}),
	"finished": listedAs(diagnose.ListedPod{Finished: true}),
	"deleted":  listedAs(diagnose.ListedPod{DeletedAt: st.Now.Add(-time.Minute)}),
	"overdue":  listedAs(diagnose.ListedPod{DeletedAt: st.LongAgo}),
	"gone":     func(_ *survey.Pod, list *diagnose.PodList) { list.At = st.Now },
}

func with(fs st.FS, change func(*st.FS)) st.FS {
	change(&fs)
	return fs
}

func held(fs st.FS, by string) st.FS { return with(fs, func(fs *st.FS) { fs.HeldBy = by }) }

func inEmptyDir(fs st.FS) func(*st.Node, *survey.Pod) {
	return func(n *st.Node, p *survey.Pod) { n.Mount(n.AddVolume(p, "empty-dir").Path+"/data", fs) }
}

func volume(plugin string, layers ...st.FS) func(*st.Node, *survey.Pod) {
	return func(n *st.Node, p *survey.Pod) { n.AddVolume(p, plugin, layers...) }
}

func bindOfBareStaged(holdsFiles bool) func(*st.Node, *survey.Pod) {
	return func(n *st.Node, p *survey.Pod) {
		staged := n.AddBareStaged(p)
		staged.HoldsFiles = holdsFiles
		n.AddVolume(p, "csi", with(st.HostDir, func(fs *st.FS) { fs.Root = staged.Path })).Staged = staged.Path
	}
}

// cases holds what a pod has, and the gravest finding in each of its lives, as "SEVERITY CODE REMEDY", with "!" if that is safe.
var cases = map[string]struct {
	give func(*st.Node, *survey.Pod)
	want map[string]string
}{
	"a healthy volume": {volume("csi", st.Disk), map[string]string{
		"running": "", "idle": "", "new": "", "alive": "", "finished": "", "killed": "",
		"deleted": "note waiting-for-kubelet wait", "overdue": "stuck stuck-terminating restart-kubelet", "gone": "stuck orphaned-pod restart-kubelet",
	}},
	"no volume": {func(*st.Node, *survey.Pod) {}, map[string]string{"idle": "", "finished": "", "gone": ""}},
	"a volume that is not mounted": {volume("nfs"), map[string]string{
		"running": "degraded unmounted-volume recreate-pod", "idle": "stuck unmounted-volume prune", "new": "note starting wait",
		"released": "note waiting-for-kubelet wait", "alive": "note waiting-for-kubelet wait", "deleted": "note waiting-for-kubelet wait",
		"overdue": "stuck unmounted-volume restart-kubelet", "gone": "stuck unmounted-volume prune!",
	}},
	"a host's directory in an emptyDir": {inEmptyDir(st.HostDir), map[string]string{
		"running": "data-at-risk exposed-data stop-then-release", "idle": "data-at-risk exposed-data release", "new": "data-at-risk exposed-data release",
		"alive": "data-at-risk exposed-data release", "deleted": "data-at-risk exposed-data release!", "finished": "data-at-risk exposed-data release!",
	}},
	"the same, read-only": {inEmptyDir(with(st.HostDir, func(fs *st.FS) { fs.ReadOnly = true })), map[string]string{
		"running": "degraded foreign-mount delete-then-release", "overdue": "stuck foreign-mount release!",
	}},
	"the same, on a disk that is held": {inEmptyDir(held(st.HostDir, "backup")), map[string]string{"overdue": "data-at-risk exposed-data release"}},
	"a hung server in an emptyDir, which may come back": {inEmptyDir(st.Hung), map[string]string{
		"running": "data-at-risk exposed-data stop-then-release", "killed": "data-at-risk exposed-data force-release", "overdue": "data-at-risk exposed-data release!",
	}},
	"a dead server in an emptyDir": {inEmptyDir(held(st.Dead, "backup")), map[string]string{
		"running": "degraded dead-mount delete-then-release", "alive": "degraded dead-mount delete-then-release",
		"idle": "stuck dead-mount release", "released": "stuck dead-mount release", "gone": "stuck dead-mount release!",
	}},
	"a dead disk that is held": {volume("csi", with(held(st.Disk, "backup"), func(fs *st.FS) { fs.Health = report.Dead })), map[string]string{
		"overdue": "stuck dead-mount release",
	}},
	"a silent FUSE volume":            {volume("csi", st.Silent), map[string]string{"overdue": "stuck hung-mount release", "gone": "stuck hung-mount release"}},
	"a failing volume":                {volume("csi", st.Failing), map[string]string{"overdue": "stuck dead-mount release"}},
	"a dead volume":                   {volume("csi", st.Dead), map[string]string{"overdue": "stuck dead-mount release!"}},
	"a silent daemon in an emptyDir":  {inEmptyDir(st.Silent), map[string]string{"overdue": "data-at-risk exposed-data release!"}},
	"a failing server in an emptyDir": {inEmptyDir(st.Failing), map[string]string{"overdue": "data-at-risk exposed-data release!", "running": "data-at-risk exposed-data stop-then-release"}},
	"a silent daemon on a subPath": {func(n *st.Node, p *survey.Pod) { n.Mount(p.Path+"/volume-subpaths/v/app/0", st.Silent) }, map[string]string{
		"overdue": "stuck hung-mount release!",
	}},
	"a failing staged mount": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Failing, p) }, map[string]string{"overdue": "stuck dead-staged-mount release-staged"}},
	"a mount among a configMap's data": {func(n *st.Node, p *survey.Pod) {
		n.Mount(n.AddVolume(p, "configmap").Path+"/..2026_03_02/conf.d", st.HostDir)
	}, map[string]string{"running": "data-at-risk exposed-data stop-then-release"}},
	"a tmpfs over a network volume": {volume("csi", st.FS{Type: "nfs4"}, st.Tmpfs), map[string]string{"running": "degraded stacked-mount delete-then-release"}},
	"two layers":                    {volume("csi", st.Disk, st.Disk), map[string]string{"deleted": "stuck stacked-mount release!"}},
	"a holder":                      {volume("csi", held(st.Disk, "backup")), map[string]string{"new": "stuck held-mount stop-holder"}},
	"the kubelet's":                 {volume("csi", held(st.Disk, "kubelet")), map[string]string{"new": "note starting wait", "idle": "stuck held-mount stop-holder"}},
	"a closed mount":                {volume("csi", st.FS{Type: "fuse", Health: report.Unknown}), map[string]string{"running": "note unprobed-mount inspect"}},
	"the server's own submount": {func(n *st.Node, p *survey.Pod) {
		n.Mount(n.AddVolume(p, "nfs", st.FS{Type: "nfs4", Source: "nas:/home"}).Path+"/ann", st.FS{Type: "nfs4", Source: "nas:/home/ann"})
	}, map[string]string{"running": "", "idle": ""}},
	"another server's mount in a volume": {func(n *st.Node, p *survey.Pod) {
		n.Mount(n.AddVolume(p, "nfs", st.FS{Type: "nfs4", Source: "nas:/home"}).Path+"/ann", st.FS{Type: "nfs4", Source: "other:/ann"})
	}, map[string]string{"running": "note foreign-mount wait", "idle": "stuck foreign-mount release"}},
	"files of a driver that mounts nothing": {func(n *st.Node, p *survey.Pod) { n.AddVolume(p, "csi").Content = survey.Files }, map[string]string{
		"running": "", "new": "note starting wait", "overdue": "stuck files-in-mount-point move-files",
	}},
	"files of a driver that mounts": {func(n *st.Node, p *survey.Pod) {
		n.AddVolume(p, "csi", st.Disk)
		n.AddVolume(p, "csi").Content = survey.Files
	}, map[string]string{"running": "data-at-risk files-in-mount-point move-files", "new": "stuck files-in-mount-point move-files"}},
	"files of a driver that stages": {func(n *st.Node, p *survey.Pod) {
		v := n.AddVolume(p, "csi")
		v.Content, v.Staged = survey.Files, n.AddBareStaged(p).Path
	}, map[string]string{"running": "data-at-risk files-in-mount-point move-files"}},
	"a bind of a bare staging point": {bindOfBareStaged(false), map[string]string{"running": "degraded unmounted-volume recreate-pod"}},
	"the same, with files":           {bindOfBareStaged(true), map[string]string{"running": "data-at-risk files-in-mount-point move-files"}},
	"a bind of a deleted directory": {volume("csi", with(st.HostDir, func(fs *st.FS) { fs.Root += "//deleted" })), map[string]string{
		"running": "degraded unmounted-volume recreate-pod", "alive": "degraded unmounted-volume recreate-pod",
	}},
	"files beside damaged metadata": {func(n *st.Node, p *survey.Pod) {
		v := n.AddVolume(p, "csi")
		v.Content, v.Metadata = survey.Files, survey.Metadata{Fault: "it is empty"}
	}, map[string]string{"running": "data-at-risk files-in-mount-point move-files", "gone": "stuck files-in-mount-point move-files"}},
	"logs": {func(n *st.Node, p *survey.Pod) { n.AddVolume(p, "empty-dir"); p.Name = "web-0" }, map[string]string{"gone": "stuck orphaned-pod prune"}},
	"logs, and a dead mount": {func(n *st.Node, p *survey.Pod) { n.AddVolume(p, "nfs", st.Dead); p.Name = "web-0" }, map[string]string{
		"gone": "stuck dead-mount release", "overdue": "stuck dead-mount release!",
	}},
	"another pod's volume in an emptyDir": {func(n *st.Node, p *survey.Pod) {
		n.AddVolume(n.Pods[1], "csi", with(st.HostDir, func(fs *st.FS) { fs.Root = n.AddVolume(p, "empty-dir").Path }))
	}, map[string]string{"running": "", "gone": "data-at-risk orphaned-pod inspect", "overdue": "data-at-risk stuck-terminating inspect"}},
	"damaged metadata": {func(n *st.Node, p *survey.Pod) {
		n.AddVolume(p, "csi", st.Disk).Metadata = survey.Metadata{Fault: "it is empty"}
	}, map[string]string{
		"running": "degraded bad-metadata restart-kubelet", "gone": "stuck bad-metadata bypass-driver",
	}},
	"a directory that cannot be read": {func(_ *st.Node, p *survey.Pod) { p.Unknown = []survey.Unknown{{Path: p.Path, Why: "no"}} }, map[string]string{
		"running": "degraded unreadable inspect", "gone": "degraded unreadable inspect",
	}},
	"a driver that is not registered": {func(n *st.Node, p *survey.Pod) {
		n.AddVolume(p, "csi", st.Disk)
		n.Registered = nil
	}, map[string]string{
		"running": "note driver-missing restore-driver", "new": "note driver-missing restore-driver", "deleted": "note driver-missing restore-driver",
		"idle": "stuck driver-missing restore-driver", "released": "stuck driver-missing restore-driver", "overdue": "stuck driver-missing restore-driver",
	}},
	"a dead staged mount": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Dead, p) }, map[string]string{
		"running": "degraded dead-staged-mount release-staged", "idle": "stuck dead-staged-mount release-staged", "overdue": "stuck dead-staged-mount release-staged!",
	}},
	"a stack on a staged mount": {func(n *st.Node, p *survey.Pod) { n.Mount(n.AddStaged(st.Disk, p).Path, st.Tmpfs) }, map[string]string{
		"running": "degraded stacked-mount inspect",
	}},
	"a hung staged mount": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Hung, p) }, map[string]string{"overdue": "stuck hung-staged-mount release-staged"}},
	"a new staged mount that it does not refer to": {func(n *st.Node, _ *survey.Pod) { n.AddStaged(st.Disk).Birth.Time = st.Now }, map[string]string{
		"new": "note waiting-for-kubelet wait", "running": "stuck unused-staged-volume reuse-volume",
	}},
}

func verdict(findings []diagnose.Finding) string {
	if len(findings) == 0 {
		return ""
	}
	f := findings[0]
	text := fmt.Sprint(f.Severity, " ", f.Code, " ", f.Advice.Remedy)
	if f.Advice.Safe {
		text += "!"
	}
	return text
}

// diagnoseWith puts the pod beside one that runs and is listed.
func diagnoseWith(live life, gives ...func(*st.Node, *survey.Pod)) (*survey.Pod, diagnose.Diagnosis) {
	n := st.New()
	p := n.AddPod()
	list := diagnose.PodList{Pods: map[types.UID]diagnose.ListedPod{types.UID(st.Run(n.AddPod()).UID): {}}}
	for _, give := range gives {
		give(n, p)
	}
	if live(p, &list); list.At.IsZero() {
		list = diagnose.PodList{}
	}
	return p, diagnose.New(n.Done(), list).Diagnose()
}

func TestDiagnose(t *testing.T) {
	for name, c := range cases {
		for life, want := range c.want {
			_, d := diagnoseWith(lives[life], c.give)
			assert.Equal(t, want, verdict(d.Findings), "%s, in a pod that is %s", name, life)
		}
	}
}

func TestWhateverElseIsWrongFilesBehindAMountComeFirst(t *testing.T) {
	for name, c := range cases {
		for life, live := range lives {
			p, d := diagnoseWith(live, c.give, inEmptyDir(st.HostDir))
			assert.Contains(t, []codes.Remedy{codes.StopThenRelease, codes.Release, codes.ForceRelease}, d.Next[types.UID(p.UID)].Remedy, "%s, %s", name, life)
			for _, f := range d.Findings {
				assert.NotContains(t, []codes.Remedy{codes.DeleteThenRelease, codes.RecreatePod, codes.RestartKubelet}, f.Advice.Remedy, "%s, %s", name, life)
				assert.NotRegexp(t, "^(delete|bring)", f.Advice.Text, "%s, %s", name, life)
			}
		}
	}
}

func TestAdviceIsOnlySafeForAPodThatHasEnded(t *testing.T) {
	for name, c := range cases {
		for _, life := range []string{"running", "idle", "new", "released", "killed", "alive"} {
			_, d := diagnoseWith(lives[life], c.give)
			for _, f := range d.Findings {
				assert.False(t, f.Advice.Safe, "%s, %s", name, life)
			}
		}
	}
}

func TestEachAdviceIsAnOrderThatFitsThePod(t *testing.T) {
	const order = "^(act|bring|delete|detach|do not|end|find|first release|leave|look|move|prune|read|release|restart|run|scan|thaw|unmount|wait) "
	for name, c := range cases {
		for life, live := range lives {
			p, d := diagnoseWith(live, c.give)
			for _, f := range d.Findings {
				assert.Regexp(t, order, f.Advice.Text, "%s, %s", name, life)
				assert.NotContains(t, f.Detail, "Terminating", "a pod that was deleted by force is not: %s, %s", name, life)
				if p.Running() {
					assert.NotRegexp(t, "^(first )?release", f.Advice.Text, "%s, %s", name, life)
				}
			}
		}
	}
}

func TestNobodyIsToldToReleaseARunningPodFirst(t *testing.T) {
	for life, want := range map[string]string{"running": "^do not delete a running pod", "idle": "^first release each stopped pod"} {
		_, d := diagnoseWith(lives[life], inEmptyDir(st.HostDir), cases["a driver that is not registered"].give)
		assert.Regexp(t, want, d.Findings[len(d.Findings)-1].Advice.Text)
	}
}

func TestPodsOfOneFileSystemShareAFinding(t *testing.T) {
	n := st.New()
	first, second, other := n.AddPod(), n.AddPod(), n.AddPod()
	n.AddVolume(first, "nfs", st.Hung)
	n.AddVolume(second, "nfs", st.Hung)
	n.AddVolume(other, "nfs", with(st.Hung, func(fs *st.FS) { fs.Minor = 0 }))

	d := diagnose.New(n.Done(), diagnose.PodList{}).Diagnose()

	require.Len(t, d.Findings, 2)
	firstUID, secondUID := types.UID(first.UID), types.UID(second.UID)
	require.Equal(t, []diagnose.PodRef{{UID: firstUID}, {UID: secondUID}}, d.Findings[0].Pods)
	require.Equal(t, []types.UID{firstUID, secondUID}, d.Findings[0].Advice.Pods)
	require.Equal(t, []types.UID{secondUID}, d.Next[secondUID].Pods)
}
