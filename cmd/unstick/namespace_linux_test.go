package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// inContainer runs the program in a private copy of the test's namespace, after a line of shell.
// The node is on a tmpfs that no namespace but the test's has, so the program finds no other to enter.
func (r *rig) inContainer(script string, args ...string) *exec.Cmd {
	scratchnode.NeedRoot(r.t)
	cmd := wrapped(r.command(args...), script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}

func TestFromAContainerItWorksInTheKubeletsNamespace(t *testing.T) {
	r := newRig(t)
	kubelet := r.Start("named", "kubelet")
	host := r.Mkdir(r.Base, "container/host")
	for name, container := range map[string]struct{ script, root string }{
		"with a copy of the mounts":  {"true", r.Root},
		"with no kubelet root":       {"mount -t tmpfs tmpfs " + r.Base, r.Root},
		"with the root at /host":     {"mount --bind " + r.Root + " " + host, host},
		"through the kubelet's proc": {"true", fmt.Sprintf("/proc/%d/root%s", kubelet.PID, r.Root)},
	} {
		pod := r.name(r.Pod(), "shop", "db-0")
		bucket, share := r.stuck(pod), r.DeadFUSE(r.PodVolume(pod, "nfs", "share")).Path

		require.Contains(t, r.runCommand(exitProblems, r.inContainer(container.script, "scan", "--root", container.root)).stdout, "shop/db-0", name)
		r.runCommand(exitClean, r.inContainer(container.script, "release", "--yes", "--root", container.root, uid(pod)))

		r.RequireGone(bucket)
		r.RequireMounted(0, share)
	}
}

func TestThePodListIsReadWhereTheUserIs(t *testing.T) {
	r := newRig(t)
	r.Start("named", "kubelet")
	orphan, living := r.CrowdedPod(), r.name(r.Pod(), "shop", "listed")
	script := fmt.Sprintf("mount -t tmpfs tmpfs %[1]s; cd %[1]s; echo '%s' >pods.json", r.Base, podList(listed(living, "")))

	r.runCommand(exitClean, r.inContainer(script, "prune", "--yes", "--min-age=0", "--bypass-driver", "--pods", "pods.json"))

	r.RequireGone(orphan)
}

func TestItChangesNothingWhereItCannotEnter(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "setpriv")
	kubelet, pod := r.Start("named", "kubelet"), r.Pod()
	bucket := r.stuck(pod)

	for _, capability := range []string{"sys_admin", "sys_ptrace"} {
		got := r.runCommand(exitFailed, r.inContainer(`set -- setpriv --bounding-set -`+capability+` "$@"`, "release", "--yes", uid(pod)))
		require.Contains(t, got.stderr, fmt.Sprintf("mount namespace of pid %d", kubelet.PID))
	}

	r.RequireMounted(1, bucket)
}

func TestAPodsProcessCannotPassForTheKubelet(t *testing.T) {
	r := newRig(t)
	pod := r.UniquePod()
	r.stuck(pod)
	join := r.PodCgroup(pod)
	join(r.Start("named", "kubelet").PID)

	got := r.runCommand(exitFailed, r.inContainer("mount -t tmpfs tmpfs "+r.Base, "scan"))

	require.Contains(t, got.stderr, "no such file")
}

// ownPIDs makes the container's shell PID 1 of a new PID namespace.
func ownPIDs(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	return cmd
}

func TestWithoutAKubeletItWorksInTheNamespaceOfInit(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "unshare")
	r.stuck(r.Pod())
	// The shell stays as the node's init, and starts the program where the root is hidden.
	script := fmt.Sprintf(`mount -t proc proc /proc; unshare -m sh -ec 'mount -t tmpfs tmpfs %s; exec "$@"' sh "$@"; exit`, r.Base)

	require.Contains(t, r.runCommand(exitProblems, ownPIDs(r.inContainer(script, "scan"))).stdout, "scratch/bucket")
}

func TestItRefusesAContainerThatCannotSeeTheNodesProcesses(t *testing.T) {
	r := newRig(t)
	orphan := r.Pod()
	list := r.list()
	cmd := wrapped(r.command("prune", "--yes", "--min-age=0", "--pods", list), "mount --make-rslave /; mount -t proc proc /proc")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}

	require.Contains(t, r.runCommand(exitFailed, cmd).stderr, "hostPID")

	require.DirExists(t, orphan)
}

func TestWithoutARootItTakesTheRunningKubelets(t *testing.T) {
	r := newRig(t)
	r.stuck(r.Pod())
	if _, err := os.Stat(layout.DefaultRoot); err == nil {
		scratchnode.Skip(t, "a machine that is no node")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	flags := r.Write("--v=2\n--root-dir=${SNAP_COMMON}/kubelet\n--hostname-override=worker-9\n", r.Base, "args")
	for name, args := range map[string]string{
		"kubelet":    "--root-dir=" + r.Root + " --hostname-override Worker-9",
		"kubelite":   "--kubelet-args-file=" + flags,
		"k3s-server": "--kubelet-arg=hostname-override=worker-9 listen " + r.Mkdir(r.Root, "pod-resources") + "/2841",
	} {
		// In a PID namespace of its own, so that it meets no other kubelet.
		script := fmt.Sprintf(`mount -t proc proc /proc; mkfifo %[1]s/%[2]s.ready
			sleep 600 | SNAP_COMMON=%[1]s UNSTICK_TEST_ROLE=named %[3]s %[2]s %[4]s >%[1]s/%[2]s.ready &
			read ready <%[1]s/%[2]s.ready; %[5]s scan -o json; exit`, r.Base, name, self, args, r.command().Path)

		found := decode[scanReport](t, r.runCommand(exitProblems, ownPIDs(r.inContainer(script))))

		require.Equal(t, r.Root, found.Root, name)
		require.Equal(t, "worker-9", found.Name, name)
		require.NotContains(t, found.Pods[0].Next, "--root")
	}
}
