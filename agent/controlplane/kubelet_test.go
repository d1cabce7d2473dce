package controlplane

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// kubelet runs the agents' pods of one node, as their specs say. It starts a container again that has ended, reports
// when one is ready, and stops one whose pod is deleted. While the API server is away it goes by what that last said.
type kubelet struct {
	node, dir string

	mu     sync.Mutex
	agents map[types.UID]*agent
	// stopped holds those whose pods have gone, for their logs.
	stopped []*agent
}

// agent is one pod of a DaemonSet.
type agent struct {
	pod      corev1.Pod
	process  containerProcess
	token    string
	reported bool
	current  atomic.Pointer[container]
	runs     []*container
}

// container is one run of an agent.
type container struct {
	*exec.Cmd
	logFile         string
	ended, stopping atomic.Bool
}

func (k *kubelet) run(stop <-chan struct{}) (lastFailure error) {
	for {
		select {
		case <-stop:
			return lastFailure
		case <-time.After(100 * time.Millisecond):
		}
		if err := k.sync(); err != nil {
			lastFailure = err
		}
	}
}

func (k *kubelet) sync() error {
	list, err := get[corev1.PodList]("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName=" + k.node)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, pod := range list.Items {
		if a := k.agents[pod.UID]; a != nil {
			a.pod.DeletionTimestamp = pod.DeletionTimestamp
		} else if a, failure := k.admit(pod); failure == nil {
			k.agents[pod.UID] = a
		} else if err = errors.Join(err, failure); pod.DeletionTimestamp != nil {
			err = errors.Join(err, remove(podPath(pod.Namespace, pod.Name)+atOnce))
		}
	}
	for _, a := range k.agents {
		err = errors.Join(err, k.syncAgent(a))
	}
	return err
}

func (k *kubelet) syncAgent(a *agent) error {
	path, c := podPath(a.pod.Namespace, a.pod.Name), a.current.Load()
	switch running, deleted := c != nil && !c.ended.Load(), a.pod.DeletionTimestamp != nil; {
	case deleted && running && c.stopping.CompareAndSwap(false, true):
		return c.Process.Signal(syscall.SIGTERM)
	case deleted && !running:
		if err := remove(path + atOnce); err != nil {
			return err
		}
		delete(k.agents, a.pod.UID)
		k.stopped = append(k.stopped, a)
	case !running:
		return a.start()
	case !deleted && !a.reported && c.get("/readyz") == "ok\n":
		err := patch(path+"/status", fmt.Sprintf(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %q}]}}`,
			time.Now().Format(time.RFC3339)))
		a.reported = err == nil
		return err
	}
	return nil
}

// admit gives a pod a token that is bound to it, its files, and its environment.
func (k *kubelet) admit(pod corev1.Pod) (*agent, error) {
	token := authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if err := create("/api/v1/namespaces/kube-system/serviceaccounts/"+pod.Spec.ServiceAccountName+"/token", &token); err != nil {
		return nil, err
	}
	dir := filepath.Join(k.dir, pod.Name)
	for name, content := range map[string]string{
		"credentials/token": token.Status.Token, "credentials/ca.crt": string(cluster.certificate), "shm/.empty": "",
		"etc/hosts": "127.0.0.1 " + serverName + "\n", "etc/nsswitch.conf": "hosts: files\n",
	} {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
			return nil, err
		}
	}
	spec, img := pod.Spec.Containers[0], currentImage
	if strings.HasSuffix(spec.Image, ":"+lastReleaseTag) {
		img = lastReleaseImage
	}
	env := append(slices.Clone(img.Env), "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT="+cluster.port)
	fields := map[string]string{"spec.nodeName": pod.Spec.NodeName, "metadata.name": pod.Name, "metadata.namespace": pod.Namespace}
	for _, variable := range spec.Env {
		if variable.ValueFrom != nil {
			variable.Value = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	// The pods have no network of their own, so each takes a free port of loopback. Of a flag that is given twice, the last counts.
	args := slices.Concat(img.Entrypoint, spec.Args, []string{"--listen=127.0.0.1:0"})
	return &agent{pod: pod, token: token.Status.Token, process: containerProcess{Args: args, Env: env, Image: img.files, PodFiles: dir}}, nil
}

func (a *agent) start() error {
	if len(a.runs) == 5 {
		return errors.New("the container of " + a.pod.Name + " keeps ending")
	}
	log, err := os.CreateTemp(a.process.PodFiles, "log")
	if err != nil {
		return err
	}
	defer log.Close()
	c := &container{Cmd: a.process.command(), logFile: log.Name()}
	c.Stdout, c.Stderr = log, log
	if err := c.Start(); err != nil {
		return err
	}
	go func() {
		_ = c.Wait() // its log says how it ended
		c.ended.Store(true)
	}()
	a.current.Store(c)
	a.runs = append(a.runs, c)
	return nil
}

// kill ends all of the container's processes.
func (c *container) kill() {
	if !c.ended.Load() {
		_ = syscall.Kill(-c.Process.Pid, syscall.SIGKILL) // they may have just ended
	}
	for !c.ended.Load() {
		time.Sleep(time.Millisecond)
	}
}

func (c *container) log() string {
	text, _ := os.ReadFile(c.logFile) // start has made it
	return string(text)
}

var listening = regexp.MustCompile(`"listen":"([^"]+)"`)

// get returns "" while the agent does not answer.
func (c *container) get(path string) string {
	address := listening.FindStringSubmatch(c.log())
	if address == nil {
		return ""
	}
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + address[1] + path)
	if err != nil {
		return ""
	}
	body, err := io.ReadAll(response.Body)
	if errors.Join(err, response.Body.Close()) != nil {
		return ""
	}
	return string(body)
}

func (a *agent) hasMetric(line string) bool {
	return strings.Contains(a.current.Load().get("/metrics"), "\n"+line+"\n")
}

// exec is kubectl exec without -it.
func (a *agent) exec(args ...string) (exitCode int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	cmd := containerProcess{Args: args, Env: a.process.Env, Join: a.current.Load().Process.Pid}.command()
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		return -1, "", err.Error()
	}
	return cmd.ProcessState.ExitCode(), out.String(), errOut.String()
}

// ready returns the agents of a release that have been ready, and are not deleted. present counts all of its pods.
func (k *kubelet) ready(release string) (ready []*agent, present int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.agents {
		if a.pod.Labels["app.kubernetes.io/instance"] != release {
			continue
		}
		if present++; a.reported && a.pod.DeletionTimestamp == nil {
			ready = append(ready, a)
		}
	}
	return ready, present
}

// killAll returns the logs of all the containers that there have been. Call it once run has returned.
func (k *kubelet) killAll() (logs string) {
	for _, a := range slices.AppendSeq(k.stopped, maps.Values(k.agents)) {
		for _, c := range a.runs {
			c.kill()
			logs += fmt.Sprintf("--- %s on %s: %v\n%s", a.pod.Name, k.node, c.ProcessState, c.log())
		}
	}
	return logs
}
