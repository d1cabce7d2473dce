package cases

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/test/node/cluster"
)

func staticPod(t *trial) error {
	t.Static = true
	p := t.newPod().memory()
	p.pause = 2
	return p.startWithDeadFUSE()
}

func (t *trial) manifest() string { return filepath.Join(cluster.Manifests, t.Name+".json") }

// createStatic keeps the manifest on the host, and links it into the kubelet's directory.
func (t *trial) createStatic(pod *corev1.Pod) error {
	pod.TypeMeta, pod.Spec.ServiceAccountName = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ""
	manifest, err := json.Marshal(pod)
	if err := errors.Join(err, os.WriteFile(t.hostDir("manifest"), manifest, 0o644), t.putManifest()); err != nil {
		return err
	}
	return cluster.Await("the mirror pod", func() error {
		mirror, err := cluster.Get[corev1.Pod](t.node.API, t.apiPath())
		if err == nil {
			t.UID = types.UID(mirror.Annotations[corev1.MirrorPodAnnotationKey])
		}
		return err
	})
}

func (t *trial) putManifest() error { return os.Link(t.hostDir("manifest"), t.manifest()) }

// removeAndPutBack brings the pod back, under its old UID, as soon as its container has ended.
// Neither the old pod's teardown nor the pass over orphans may then take the new one's volumes.
func removeAndPutBack(t *trial) error {
	const watchedReads = 5
	ended, err := t.deleteAndAwaitExit()
	if err != nil {
		return err
	}
	before, err := t.reads()
	if err := errors.Join(err, t.putManifest()); err != nil {
		return err
	}
	back, err := t.expect("back", ended, func() (bool, error) {
		lines, err := t.reads()
		return len(lines) > len(before), err
	})
	if !back {
		return err
	}
	for i := range watchedReads {
		line, err := t.awaitRead(len(before) + i)
		if err != nil {
			return err
		}
		if line != "ok" {
			t.problem("after its return, " + line)
			return nil
		}
	}
	// The container has its own view of a volume that the host has lost.
	for _, file := range []string{t.inEmptyDir("data"), t.dir("volumes/kubernetes.io~empty-dir/memory/data")} {
		if _, err := os.Stat(file); err != nil {
			t.problem("after its return, the host has lost its " + filepath.Base(filepath.Dir(file)) + " volume")
		}
	}
	return deleteWithin(usualLimit)(t)
}
