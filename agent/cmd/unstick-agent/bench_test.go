package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// crowded has 250 running pods with ten mounts each.
func crowded(b *testing.B) *rig {
	r := newRig(b)
	for range 249 {
		dir := r.CrowdedPod()
		r.RunIn(dir)
		r.api.put(types.UID(filepath.Base(dir)), func(*corev1.Pod) {})
	}
	return r
}

// BenchmarkAtRest takes one minute for each iteration, and so one scan. It counts both of a container's processes.
func BenchmarkAtRest(b *testing.B) { crowded(b).measureRest(b) }

func (r *rig) measureRest(b *testing.B, args ...string) {
	r.Start("kubelet")
	agent := r.start(r.inContainer("", append(args, "--mode=fix")...))
	time.Sleep(10 * time.Second)
	before := agent.cpu()
	for b.Loop() {
		time.Sleep(time.Minute)
	}
	b.ReportMetric(100*(agent.cpu()-before).Seconds()/b.Elapsed().Seconds(), "%core")
	// The two share the pages of the program's file.
	b.ReportMetric((agent.metric("process_resident_memory_bytes")+agent.privateMemory())/1e6, "MB")
}

// BenchmarkChurn has 60 short pods, each with a token's tmpfs, start and end in 38 s for each iteration.
func BenchmarkChurn(b *testing.B) {
	r := crowded(b)
	bystander := r.ServedFUSE(scratchnode.Server{}, r.PodVolume(r.pod().dir, "nfs", "share"))
	r.Start("kubelet")
	agent := r.start(r.inContainer("", "--mode=fix", "--interval=1h"))
	agent.awaitRest()
	cpu, scans, requests := agent.cpu(), agent.scans(), bystander.Requests()
	for b.Loop() {
		for range 60 {
			const third = 38 * time.Second / 60 / 3
			p := r.pod()
			token := r.Tmpfs(r.PodVolume(p.dir, "projected", "kube-api-access"))
			r.api.put(p.uid, func(object *corev1.Pod) {
				object.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			})
			time.Sleep(third)
			p.container.Stop()
			r.api.put(p.uid, func(object *corev1.Pod) { object.Status = corev1.PodStatus{Phase: corev1.PodSucceeded} })
			time.Sleep(third)
			r.Must(errors.Join(syscall.Unmount(token, 0), os.Remove(token), p.tryTeardown()))
			r.api.remove(p.uid)
			time.Sleep(third)
			r.Must(os.RemoveAll(p.dir))
		}
		time.Sleep(3 * time.Second) // for the look at the last pod
	}
	b.ReportMetric((agent.cpu()-cpu).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(agent.scans()-scans), "scans")
	b.ReportMetric(float64(bystander.Requests()-requests), "requests")
}

// cpu adds the time of the container's first process to the worker's.
func (a *running) cpu() time.Duration {
	var first unix.Timespec
	a.r.Must(unix.ClockGettime(int32(^a.Process.Pid<<3|2), &first)) // as clock_getcpuclockid(3) numbers it
	return time.Duration(first.Nano()) + time.Duration(a.metric("process_cpu_seconds_total")*1e9)
}

func (a *running) privateMemory() (bytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.Process.Pid))
	a.r.Must(err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(rest, &bytes)
	a.r.Must(err)
	return bytes * 1024
}

// BenchmarkLettingGo times the way from the kubelet's first attempt to the hold's removal.
func BenchmarkLettingGo(b *testing.B) {
	r := crowded(b)
	r.fix()
	for b.Loop() {
		b.StopTimer()
		p := r.pod(bidirectional)
		r.awaitHold(p)
		r.Bind(r.HostDir("db.sqlite"), p.scratch, "data")
		p.container.Stop()
		time.Sleep(time.Second)
		b.StartTimer()
		for r.Must(os.Remove(p.watch())); r.Exists(p.hold()); {
			time.Sleep(time.Millisecond)
		}
	}
}
