package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestTheVersionNeedsNoNode(t *testing.T) {
	out, err := newRig(t).command("--node=", "--version").CombinedOutput()
	require.NoError(t, err)
	require.Equal(t, "unstick-agent version unknown\n", string(out))
}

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
		"-driver-grace":                 r.command("--driver-grace=soon"),
		"-fix-nodes":                    r.command("--fix-nodes=pool in canary"),
		"-exclude-namespaces":           r.command("--exclude-namespaces=shop,Bank"),
		"-exclude-drivers":              r.command("--exclude-drivers=s3, gcs"),
		"persistent volumes":            r.command("--exclude-drivers=kubernetes.io/empty-dir"),
		"-silence":                      r.command("--silence=DeadMount"),
		"-prune":                        r.command("--prune=never"),
		"--pod-logs-dir":                r.command("--pod-logs-dir=logs"),
		"privileged":                    unprivileged,
	} {
		output, _ := cmd.CombinedOutput()
		require.Equal(t, 2, cmd.ProcessState.ExitCode(), string(output))
		require.Contains(t, string(output), want)
		require.Equal(t, 1, strings.Count(string(output), "\n"), string(output))
	}
}
