//go:build linux

package main

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/kubelets"
)

// restartedDaemon has a driver publish a running pod's volume again, after its daemon has died and has been started anew.
func restartedDaemon(node *scratchnode.Node, k kubelets.Kubelet) scene {
	pod, staged := node.UniquePod(), node.CSIStaged("pv")
	daemon := node.HealthyFUSE(staged)
	published := node.Bind(staged, node.CSIVolume(pod, "pv"))
	app := node.RunContainer(pod, scratchnode.Workload{Name: "app", Mounts: []scratchnode.VolumeMount{{Source: published, Path: "/data"}}})
	daemon.Kill()
	node.Must(unix.Unmount(staged, 0))
	node.HealthyFUSE(staged)

	bind := []string{"bind"}
	s := scene{pod: pod, mustWork: app.Path("/data/dir"), act: func() error {
		return mountutil.EnsureMounted(context.Background(), k.Mounter, mountutil.Spec{Source: staged, Target: published, Options: bind, Heal: true})
	}}
	if k.Name != kubelets.Unstick().Name {
		s.act = func() error {
			if err := k.Mounter.Unmount(published); err != nil {
				return err
			}
			return k.Mounter.Mount(staged, published, "", bind)
		}
	}
	return s
}
