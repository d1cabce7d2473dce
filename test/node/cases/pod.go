package cases

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// precious is the first line of every file that a pod reads.
const precious = "precious"

// The container fills persistent volumes on its first start only. After a
// reboot it must find that data, and so tells a volume from a bare directory.
const script = `set -e
trap 'exit 0' TERM
fill() { echo ` + precious + ` | dd of="$1" conv=fsync 2>/dev/null; }
[ -e /report/reads ] || for f in %s; do fill $f; done
for f in %s; do fill $f; done
%s
until [ -e /report/done ]; do
	result=ok
	for f in %s; do
		line=; read -r -n 8 line <$f || true
		[ "$line" = ` + precious + ` ] || result="$f is wrong"
	done
	echo "$result" >>/report/reads
	sleep %d & wait
done
`

// pod builds a pod with one container. The first error is returned by create.
type pod struct {
	t         *trial
	volumes   []corev1.Volume
	container corev1.Container
	// Files in the container that it fills once, fills at each start, and reads.
	fillOnce, fillAlways, read []string
	commands                   []string
	// pause is the number of seconds between reads.
	pause   int
	restart corev1.RestartPolicy
	err     error
}

func (t *trial) newPod() *pod {
	p := &pod{t: t, pause: 1000000}
	p.try(os.MkdirAll(t.hostDir("report"), 0o755))
	p.mount("report", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: t.hostDir("report")}})
	return p
}

func (p *pod) try(err error) {
	if p.err == nil {
		p.err = err
	}
}

// mount puts a volume at /name.
func (p *pod) mount(name string, source corev1.VolumeSource) {
	p.volumes = append(p.volumes, corev1.Volume{Name: name, VolumeSource: source})
	p.container.VolumeMounts = append(p.container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

// subPath mounts a part of a volume, and returns where.
func (p *pod) subPath(volume, sub string) string {
	at := "/" + volume + "-" + sub
	p.container.VolumeMounts = append(p.container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: at, SubPath: sub})
	return at
}

// mounts runs commands that mount in the emptyDir, as a sidecar would, so that the mounts reach the host.
func (p *pod) mounts(commands ...string) *pod {
	p.container.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	for i, m := range p.container.VolumeMounts {
		if m.Name == "scratch" {
			p.container.VolumeMounts[i].MountPropagation = new(corev1.MountPropagationBidirectional)
		}
	}
	p.commands = append(p.commands, commands...)
	return p
}

func (p *pod) create() error {
	if p.err != nil {
		return p.err
	}
	c := p.container
	c.Name, c.Image, c.ImagePullPolicy = "main", cluster.BusyboxImage, corev1.PullNever
	c.Command = []string{"/bin/sh", "-c", fmt.Sprintf(script, strings.Join(p.fillOnce, " "), strings.Join(p.fillAlways, " "),
		strings.Join(p.commands, "\n"), strings.Join(p.read, " "), p.pause)}
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.t.Name, Labels: map[string]string{"data": precious}},
		Spec: corev1.PodSpec{
			NodeName: cluster.Name, DNSPolicy: corev1.DNSDefault, ServiceAccountName: "default",
			RestartPolicy: p.restart, Volumes: p.volumes, Containers: []corev1.Container{c},
		},
	}
	if p.t.Static {
		return p.t.createStatic(object)
	}
	err := cluster.Create(p.t.node.API, cluster.Namespace+"/pods", object)
	p.t.UID = object.UID
	return err
}

// start returns once the container has read all its volumes.
func (p *pod) start() error {
	if err := p.create(); err != nil {
		return err
	}
	line, err := p.t.awaitRead(0)
	if err != nil {
		return err
	}
	if line != "ok" {
		return errors.New("at the start, " + line)
	}
	if _, err := p.t.container(); err != nil {
		return err
	}
	return p.t.noteBlockDevices()
}

// noteBlockDevices records the pod's loops and map files while their paths still say whose they are.
func (t *trial) noteBlockDevices() error {
	loops, err := kernel.Loops("")
	for loop, backing := range loops {
		if strings.Contains(backing, string(t.UID)) {
			t.Loops, t.Paths = append(t.Loops, loop), append(t.Paths, backing)
		} else if slices.Contains(t.Images, backing) {
			// The driver's loop loses this path when the driver's container ends.
			t.Loops = append(t.Loops, loop)
		}
	}
	return err
}
