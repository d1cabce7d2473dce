package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

const day = 24 * time.Hour

// briefly spares a test of a hung mount the 10 s of silence.
const briefly = "--probe-timeout=1s"

// startedPod makes what every pod has once it has run, and no process. Backdate it last.
func (r *rig) startedPod(namespace, name string) string {
	pod := r.name(r.UniquePod(), namespace, name)
	r.hosts(pod, name)
	r.Write("", pod, "containers/app/5d1c0a9e")
	r.Write("", pod, "plugins/kubernetes.io~empty-dir/wrapped_kube-api-access-x7k2p/ready")
	r.Mkdir(pod, "volumes/kubernetes.io~projected")
	return pod
}

func (r *rig) hosts(pod, line string) {
	r.Write("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\nfe00::2\tip6-allrouters\n10.0.0.7\t"+line+"\n", pod, "etc-hosts")
}

func (r *rig) serviceAccount(pod, namespace string) {
	volume := r.Tmpfs(r.PodVolume(pod, "projected", "kube-api-access-x7k2p"))
	r.Write(namespace, volume, "..2026_03_02_09_14_07.1/namespace")
	r.Symlink("..2026_03_02_09_14_07.1", volume, "..data")
	r.Symlink("..data/namespace", volume, "namespace")
}

// item is a pod of a list. more goes into its metadata.
func item(pod, namespace, name, more string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"namespace":%q,"name":%q,"uid":%q%s},"spec":{"nodeName":"worker-1"}}`, namespace, name, uid(pod), more)
}

func deletedAgo(age time.Duration) string {
	return `,"deletionTimestamp":"` + time.Now().Add(-age).UTC().Format(time.RFC3339) + `"`
}

// runningList writes a list that has a running pod of this node and the items.
func (r *rig) runningList(items ...string) string {
	pod := r.name(r.UniquePod(), "shop", "running")
	r.RunIn(pod)
	return r.Write(podList(append(items, item(pod, "shop", "running", ""))...), r.Base, "pods.json")
}

func (r *rig) scan(code int, args ...string) scanReport {
	r.t.Helper()
	return decode[scanReport](r.t, r.run(code, append([]string{"scan", "-o", "json"}, args...)...))
}

// about leaves out the loop devices of other tests, which every scan of this machine notes.
func (s scanReport) about() (findings []findingReport) {
	for _, f := range s.Findings {
		if f.Code != codes.UntiedLoop || f.isProblem() {
			findings = append(findings, f)
		}
	}
	return findings
}

// verdicts returns each finding as "SEVERITY CODE".
func (s scanReport) verdicts() (verdicts []string) {
	for _, f := range s.about() {
		verdicts = append(verdicts, string(f.Severity)+" "+string(f.Code))
	}
	return verdicts
}

// follow runs a suggested command as a shell would, with more flags after its first two words.
func (r *rig) follow(code int, command string, more ...string) result {
	r.t.Helper()
	scratchnode.NeedProgram(r.t, "sh")
	words := strings.SplitN(command, " ", 3)
	require.Len(r.t, words, 3, command)
	shell := exec.Command("sh", "-c", strings.Join(append(append(words[:2:2], more...), words[2]), " "))
	shell.Dir, shell.Env = r.Base, append(os.Environ(), "PATH="+binDir+":"+os.Getenv("PATH"))
	return r.runCommand(code, shell)
}

// stockTeardown does to a pod's volumes what a stock kubelet and a driver do, and ends the test where those would stick.
func (r *rig) stockTeardown(pod string) {
	r.t.Helper()
	volumes, err := filepath.Glob(pod + "/volumes/*/*")
	r.Must(err)
	for _, volume := range volumes {
		target := volume
		if strings.Contains(volume, "~csi/") {
			target += "/mount"
		}
		if mounts := r.Mounts(target); len(mounts) > 0 && mounts[0].Point == target {
			r.Run("umount", target)
		}
		if strings.Contains(volume, "~empty-dir/") || strings.Contains(volume, "~projected/") {
			r.Must(os.RemoveAll(volume))
			continue
		}
		for _, path := range []string{target, volume + "/vol_data.json", volume} {
			if err := os.Remove(path); !os.IsNotExist(err) {
				r.Must(err)
			}
		}
	}
	require.Empty(r.t, r.Mounts(pod))
}
