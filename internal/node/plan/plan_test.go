package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	st "github.com/unstick/unstick/internal/testutil/surveytest"
)

// outline gives the codes of a plan's steps, and then of what it keeps, spares and warns of.
func outline(p *plan.Plan, err error) string {
	if err != nil {
		return "refused: " + err.Error()
	}
	var words []string
	for _, step := range p.Steps {
		words = append(words, string(step.Code))
	}
	for _, kept := range p.Kept {
		words = append(words, "KEEP:"+string(kept.Code))
	}
	for _, spared := range p.Spared {
		words = append(words, "leave:"+string(spared.Code))
	}
	for _, warning := range p.Warnings {
		words = append(words, "warn:"+string(warning.Code))
	}
	return strings.Join(words, " ")
}

// request makes a plan for a node's first pod.
type request func(node *survey.Node, uid string) (*plan.Plan, error)

func deleted(uid string) diagnose.PodList {
	return diagnose.PodList{At: st.Now, Pods: map[types.UID]diagnose.ListedPod{types.UID(uid): {DeletedAt: st.LongAgo}}}
}

func removal(options plan.Options) request {
	return func(node *survey.Node, uid string) (*plan.Plan, error) {
		return plan.Removal(node, []string{uid}, options), nil
	}
}

func reset(options plan.Options) request {
	return func(node *survey.Node, _ string) (*plan.Plan, error) { return plan.Reset(node, options) }
}

func release(options plan.Options) request {
	return func(node *survey.Node, uid string) (*plan.Plan, error) {
		options.List = deleted(uid)
		return plan.Release(node, []string{uid}, options)
	}
}

var requests = map[string]request{
	"remove": removal(plan.Options{}), "bypass": removal(plan.Options{BypassDriver: true}),
	"reset": reset(plan.Options{}), "reset, bypass": reset(plan.Options{BypassDriver: true}),
	"release": release(plan.Options{}), "force": release(plan.Options{Force: true}), "skip": release(plan.Options{SkipRefused: true}),
	"release, no list": func(node *survey.Node, uid string) (*plan.Plan, error) {
		return plan.Release(node, []string{uid}, plan.Options{})
	},
	"staged": func(node *survey.Node, uid string) (*plan.Plan, error) {
		return plan.Release(node, nil, plan.Options{Staged: []string{node.Staged[0].Path}, List: deleted(uid)})
	},
}

func TestPlans(t *testing.T) {
	for name, c := range map[string]struct {
		give func(*st.Node, *survey.Pod)
		// want holds a pattern for each request's outline.
		want map[string]string
	}{
		"a bind in an emptyDir": {func(n *st.Node, p *survey.Pod) { n.Mount(n.AddVolume(p, "empty-dir").Path+"/data", st.HostDir) }, map[string]string{
			"release": "release-mount", "release, no list": "release-mount warn:may-be-restarting",
			"remove": "delete-ephemeral-volume delete-pod-directory leave:behind-mount",
		}},
		"the same in a running pod": {func(n *st.Node, p *survey.Pod) { n.Mount(n.AddVolume(st.Run(p), "empty-dir").Path+"/data", st.HostDir) }, map[string]string{
			"release": "refused: .*do not delete it yet.*", "skip": "KEEP:has-processes", "remove": "KEEP:has-processes", "reset": "refused: .*has processes.*",
		}},
		"killed processes in a hung mount": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "nfs", st.Hung)
			st.Run(p).Processes[0].Killed = true
		}, map[string]string{"release": "refused: .*hung mount keeps.*", "skip": "KEEP:needs-force", "force": "abort-connection await-processes release-mount warn:may-lose-writes"}},
		"a hung mount that nothing uses": {func(n *st.Node, p *survey.Pod) { n.AddVolume(p, "nfs", st.Hung) }, map[string]string{"force": "release-mount"}},
		"a staged volume": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Disk, p) }, map[string]string{
			"release": "leave:needs-driver", "remove": "KEEP:needs-driver", "reset": "KEEP:needs-driver", "staged": "refused: .*neither dead nor hung.*",
			"bypass": "remove-csi-volume delete-pod-directory remove-staged-volume", "reset, bypass": "remove-csi-volume delete-pod-directory remove-staged-volume",
		}},
		"one that another pod uses": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Dead, p, st.Run(n.AddPod())) }, map[string]string{
			"bypass": "remove-csi-volume delete-pod-directory", "release": "release-mount", "staged": "refused: .*has processes.*",
		}},
		"a dead one, whose driver is gone": {func(n *st.Node, p *survey.Pod) {
			n.AddStaged(st.Dead, p)
			n.Registered = nil
		}, map[string]string{"staged": "release-mount release-staged-mount", "release": "release-mount warn:still-needs-driver"}},
		"files in a mount point": {func(n *st.Node, p *survey.Pod) { n.AddVolume(p, "csi").Content = survey.Files }, map[string]string{
			"release": "KEEP:holds-files", "bypass": "KEEP:holds-files", "reset, bypass": "KEEP:holds-files",
		}},
		"a mount over the pod's directory": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "secret", st.Tmpfs)
			n.Mount(p.Path, st.HostDir)
		}, map[string]string{"release": "KEEP:covered"}},
		"a driver's own mount": {func(n *st.Node, p *survey.Pod) {
			source := st.FS{Type: "fuse", Minor: 9}
			n.Mount(n.PluginsDir+"/s3/mnt/a", source)
			n.AddVolume(p, "csi", source)
			n.OtherLoops = []survey.Loop{{Device: "/dev/loop7", File: n.PluginsDir + "/image"}}
		}, map[string]string{
			"reset":         "detach-other-loop KEEP:needs-driver leave:needs-driver",
			"reset, bypass": "remove-csi-volume delete-pod-directory remove-other-mount detach-other-loop warn:ends-daemon",
		}},
		"a volume whose files are under the root": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "local-volume", st.FS{Type: "ext4", Minor: st.HostDir.Minor, Root: "/kubelet/data"})
		}, map[string]string{"reset": "KEEP:data-under-root", "remove": "remove-volume delete-pod-directory"}},
		"a volume in another pod's emptyDir": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(n.AddPod(), "csi", bindOf(n.AddVolume(p, "empty-dir").Path+"/v"))
			n.AddVolume(p, "empty-dir")
		}, map[string]string{
			"bypass": "delete-ephemeral-volume KEEP:backs-volume", "reset": "delete-ephemeral-volume KEEP:backs-volume KEEP:data-under-root",
			"reset, bypass": "delete-ephemeral-volume KEEP:backs-volume KEEP:data-under-root",
		}},
		"a volume in the emptyDir of a pod that may be pruned next": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "csi", bindOf(n.AddVolume(n.AddPod(), "empty-dir").Path))
		}, map[string]string{"bypass": "KEEP:data-under-root"}},
		"a volume in the emptyDir of a pod that runs": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "csi", bindOf(n.AddVolume(st.Run(n.AddPod()), "empty-dir").Path))
		}, map[string]string{"bypass": "remove-csi-volume delete-pod-directory"}},
		"a staged volume in an emptyDir in memory": {func(n *st.Node, p *survey.Pod) {
			n.AddVolume(p, "empty-dir", st.FS{Type: "tmpfs", Minor: 9})
			n.AddStaged(st.FS{Type: "tmpfs", Minor: 9, Root: "/v"})
		}, map[string]string{"bypass": "KEEP:backs-volume", "reset, bypass": "KEEP:backs-volume KEEP:data-under-root"}},
		"an emptyDir that another pod has mounted": {func(n *st.Node, p *survey.Pod) {
			n.Mount(n.AddPod().Path+"/volume-subpaths/host/app/0", bindOf(n.AddVolume(p, "empty-dir").Path))
		}, map[string]string{"remove": "KEEP:backs-volume", "reset": "delete-ephemeral-volume delete-pod-directory delete-pod-directory"}},
		"an emptyDir with its own subPath, a container's bind and another view": {func(n *st.Node, p *survey.Pod) {
			own, view := bindOf(n.AddVolume(p, "empty-dir").Path), n.AddPod().Path+"/volume-subpaths/host/app/0"
			n.Mount(p.Path+"/volume-subpaths/v0/app/0", own)
			n.Mount("/run/container/rootfs/scratch", own)
			n.Mount(view, bindOf(n.Root))
			n.Mount(view+strings.TrimPrefix(p.Path, n.Root)+"/volume-subpaths/v0/app/0", own)
		}, map[string]string{"remove": "delete-ephemeral-volume delete-pod-directory"}},
		"files that are not the kubelet's": {func(n *st.Node, _ *survey.Pod) {
			n.UnknownFiles = []survey.UnknownFiles{{Dir: n.PluginsDir + "/hostpath", Files: []string{n.PluginsDir + "/hostpath/db"}}}
		}, map[string]string{"reset, bypass": "delete-pod-directory KEEP:unknown-files", "remove": "delete-pod-directory"}},
		"a silent FUSE volume": {func(n *st.Node, p *survey.Pod) { n.AddStaged(st.Silent, p) }, map[string]string{
			"staged": "release-mount release-staged-mount warn:may-lose-writes",
			"bypass": "remove-csi-volume delete-pod-directory remove-staged-volume warn:may-lose-writes",
		}},
		"a running kubelet":        {func(n *st.Node, _ *survey.Pod) { n.Kubelet = "pid 1" }, map[string]string{"reset": "refused: the kubelet is running.*"}},
		"something that is unread": {func(n *st.Node, _ *survey.Pod) { n.Unread = []string{"no"} }, map[string]string{"reset": "delete-pod-directory KEEP:not-understood"}},
	} {
		for request, want := range c.want {
			n := st.New()
			p := n.AddPod()
			c.give(n, p)
			assert.Regexp(t, "^"+want+"$", outline(requests[request](n.Done(), p.UID)), "%s: %s", name, request)
		}
	}
}

func bindOf(dir string) st.FS { return st.FS{Type: "ext4", Minor: st.HostDir.Minor, Root: dir} }

func TestResetKeepsAVolumeWhoseDataIsUnderTheRoot(t *testing.T) {
	for fs, kept := range map[st.FS]bool{
		bindOf("/kubelet/localpv/v"):                                          true,
		bindOf("/kubelet-data/v"):                                             false,
		{Type: "ext4", Source: "/dev/loop1"}:                                  true,
		{Type: "ext4", Source: "/dev/loop2"}:                                  false,
		{Type: "devtmpfs", Root: "/loop1"}:                                    true,
		{Type: "fuse", Source: "/kubelet/data/v"}:                             true,
		{Type: "fuse", Source: "bindfs#/link/data/v"}:                         true,
		{Type: "fuse", Source: "/view/data/v"}:                                true,
		{Type: "fuse", Source: "/srv/v"}:                                      false,
		{Type: "fuse.sshfs", Source: "nas:/kubelet/v"}:                        false,
		{Type: "overlay", SuperOptions: "lowerdir=/a,upperdir=/kubelet/ov/u"}: true,
		{Type: "overlay", SuperOptions: "lowerdir=/a:/kubelet/ov/l"}:          true,
		{Type: "overlay", SuperOptions: "lowerdir=/a,upperdir=/image/u"}:      true,
		{Type: "overlay", SuperOptions: "lowerdir=/a,upperdir=/b"}:            false,
	} {
		n := st.New()
		n.Files = map[string]string{"/dev/loop1": "/kubelet/images/v.img", "/dev/loop2": "/srv/v.img", "/link": "kubelet"}
		n.Mount("/view", bindOf(n.Root))
		n.Mount("/image", st.FS{Type: "ext4", Source: "/dev/loop1"})
		n.AddStaged(fs)
		want := "remove-staged-volume"
		if kept {
			want = "KEEP:data-under-root"
		} else if strings.HasPrefix(fs.Type, "fuse") {
			want += " warn:ends-daemon"
		}
		assert.Equal(t, want, outline(plan.Reset(n.Done(), plan.Options{BypassDriver: true})), "%+v", fs)
	}
}

func TestPrune(t *testing.T) {
	const restarting = "delete-pod-directory warn:may-be-restarting"
	const pruned, unvouched, oneNamespace = "delete-pod-directory", "delete-pod-directory warn:no-pod-runs", "refused: .*only namespace shop.*"
	for name, c := range map[string]struct {
		namespaces    string
		change        func(listed, orphan *survey.Pod)
		want, ifNamed string
	}{
		"a whole list":                {"shop dev", func(listed, _ *survey.Pod) { st.Run(listed) }, pruned, pruned},
		"no pod runs":                 {"shop dev", func(_, _ *survey.Pod) {}, unvouched, unvouched},
		"one namespace":               {"shop", func(_, _ *survey.Pod) {}, oneNamespace, unvouched},
		"the orphan's own namespace":  {"shop", func(_, orphan *survey.Pod) { orphan.Namespace = "shop" }, unvouched, unvouched},
		"one namespace, and it runs":  {"shop", func(listed, _ *survey.Pod) { st.Run(listed) }, pruned, pruned},
		"logs in another namespace":   {"shop", func(listed, orphan *survey.Pod) { st.Run(listed); orphan.Namespace, orphan.Name = "bank", "db" }, oneNamespace, restarting},
		"logs in a listed namespace":  {"shop dev", func(listed, orphan *survey.Pod) { st.Run(listed); orphan.Namespace, orphan.Name = "shop", "db" }, "leave:has-logs", restarting},
		"an unlisted pod that runs":   {"shop dev", func(_, orphan *survey.Pod) { st.Run(orphan) }, "refused: the list lacks.*", "refused: .*"},
		"a pod younger than the list": {"shop dev", func(_, orphan *survey.Pod) { orphan.Birth.Time = st.Now }, "leave:too-young", "KEEP:too-young"},
		"a static pod":                {"shop dev", func(_, orphan *survey.Pod) { orphan.UID = strings.Repeat("a", 32) }, "leave:static-pod", unvouched},
	} {
		n := st.New()
		listed, orphan := n.AddPod(), n.AddPod()
		c.change(listed, orphan)
		options := plan.Options{List: diagnose.PodList{At: st.Now, Pods: map[types.UID]diagnose.ListedPod{types.UID(listed.UID): {}}, Namespaces: strings.Fields(c.namespaces)}}
		node := n.Done()
		assert.Regexp(t, "^"+c.want+"$", outline(plan.Prune(node, time.Minute, nil, options)), name)
		assert.Regexp(t, "^"+c.ifNamed+"$", outline(plan.Prune(node, time.Minute, []string{orphan.UID}, options)), name)
	}
}
