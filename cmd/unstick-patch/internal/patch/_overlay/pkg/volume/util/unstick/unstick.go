// Package unstick connects the kubelet to github.com/unstick/unstick.
package unstick

import (
	"context"
	"runtime/debug"

	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// Enabled is false where the kubelet keeps its own teardown code.
const Enabled = unstickio.Enabled

// Announce tells the log which teardown code this kubelet runs.
func Announce(ctx context.Context) {
	if !Enabled {
		return
	}
	eviction := "on"
	if !mountutil.EvictionEnabled() {
		eviction = "off (UNSTICK_EVICT=off)"
	}
	klog.FromContext(ctx).Info("This kubelet tears down volumes with unstick", "version", libraryVersion(), "mountEviction", eviction)
}

// libraryVersion is the one that the tree's go.mod requires.
func libraryVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/unstick/unstick" {
				return module.Version
			}
		}
	}
	return "unknown"
}
