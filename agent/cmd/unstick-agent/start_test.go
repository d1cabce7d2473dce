package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestABadStartGivesOneError(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "setpriv")
	unprivileged := exec.Command("setpriv", append([]string{"--bounding-set=-sys_admin"}, r.command().Args...)...)
	for want, cmd := range map[string]*exec.Cmd{
		"must be observe or fix":        r.command("--mode=repair"),
		"see --help":                    r.command("--mood=fix"),
		"is no flag":                    r.command("fix"),
		"at least 1s":                   r.command("--interval=0s"),
		"the node's name":               r.command("--node="),
		"this is no pod":                r.command("--api-server="),
		"give the kubelet's --root-dir": r.command("--root", r.Base+"/missing"),
		"not a kubelet's root":          r.command("--root", r.credentials),
		"use the service account":       r.command("--credentials", r.Root),
		"--listen":                      r.command("--listen=127.0.0.1"),
		"privileged":                    unprivileged,
	} {
		output, _ := cmd.CombinedOutput()
		require.Equal(t, 2, cmd.ProcessState.ExitCode(), string(output))
		require.Contains(t, string(output), want)
		require.Equal(t, 1, strings.Count(string(output), "\n"), string(output))
	}
}

// A container has its credentials, and no view of the kubelet's directory.
func TestFromAContainerItWorksInTheKubeletsNamespace(t *testing.T) {
	r := newRig(t)
	r.Start("kubelet")
	p, host, secrets := r.pod(), r.HostDir("db.sqlite"), t.TempDir()
	r.Bind(host, p.scratch, "data")
	const container = `mount -t tmpfs tmpfs "$1"; cp "$2"/* "$1"; mount -t tmpfs tmpfs "$3"; shift 3; exec "$@"`

	r.start(exec.Command("unshare", append([]string{"--mount", "sh", "-ec", container, "sh", secrets, r.credentials, r.Base},
		r.command("--mode=fix", "--credentials", secrets).Args...)...))

	r.awaitHold(p)
	p.container.Stop()
	r.tearDown(p)
	r.RequireIntact(host)
	r.awaitEvent("Released")
}
