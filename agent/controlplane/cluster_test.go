package controlplane

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// serverName is in the API server's certificate, and only a container's /etc/hosts resolves it.
const serverName = "api.cluster.test"

// controlPlane listens on loopback alone.
type controlPlane struct {
	programs      string
	running       map[string]*exec.Cmd
	etcdURL, port string
	certificate   []byte
	admin         *http.Client
}

func (c *controlPlane) url() string { return "https://127.0.0.1:" + c.port }

func clusterFile(name string) string { return filepath.Join(workDir, name) }

func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }() // nothing was written
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func (c *controlPlane) start() error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	c.port, c.etcdURL = ports[0], "http://127.0.0.1:"+ports[1]
	peerURL := "http://127.0.0.1:" + ports[2]
	if err := c.makeCredentials(); err != nil {
		return err
	}
	err = c.launch("etcd", "--data-dir="+clusterFile("etcd"), "--unsafe-no-fsync", "--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	return c.startKubernetes()
}

func (c *controlPlane) makeCredentials() (err error) {
	var key []byte
	if c.certificate, key, err = cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{serverName}); err != nil {
		return err
	}
	token := rand.Text()
	kubeconfig := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "admin", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}`, c.url(), clusterFile("server.crt"), token)
	for name, content := range map[string][]byte{
		"server.crt": c.certificate, "server.key": key, "kubeconfig": []byte(kubeconfig), "tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(clusterFile(name), content, 0o600); err != nil {
			return err
		}
	}
	c.admin, err = c.clientWith(token)
	return err
}

func (c *controlPlane) clientWith(token string) (*http.Client, error) {
	return rest.HTTPClientFor(&rest.Config{Host: c.url(), BearerToken: token, Timeout: 20 * time.Second, TLSClientConfig: rest.TLSClientConfig{CAData: c.certificate}})
}

func (c *controlPlane) startKubernetes() error {
	key := clusterFile("server.key")
	err := c.launch("kube-apiserver", "--authorization-mode=RBAC", "--etcd-servers="+c.etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+c.port, "--endpoint-reconciler-type=none",
		"--tls-cert-file="+clusterFile("server.crt"), "--tls-private-key-file="+key, "--token-auth-file="+clusterFile("tokens.csv"),
		"--service-account-issuer="+c.url(), "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged",
		// No controller here would take that taint off a new node.
		"--disable-admission-plugins=TaintNodesByCondition")
	if err != nil {
		return err
	}
	if err := poll(func() error { _, err := request(c.admin, http.MethodGet, "/readyz", nil); return err }); err != nil {
		log, _ := os.ReadFile(clusterFile("kube-apiserver.log")) // it only adds to the error
		return fmt.Errorf("%w\n%s", err, log)
	}
	common := []string{"--kubeconfig=" + clusterFile("kubeconfig"), "--leader-elect=false", "--secure-port=0"}
	return errors.Join(c.launch("kube-scheduler", common...), c.launch("kube-controller-manager",
		append(common, "--controllers=daemonset,namespace,garbagecollector,serviceaccount")...))
}

func (c *controlPlane) launch(program string, args ...string) error {
	log, err := os.Create(clusterFile(program + ".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(filepath.Join(c.programs, program), args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.running[program] = cmd
	return nil
}

func (c *controlPlane) kill(programs ...string) {
	for _, program := range programs {
		if cmd := c.running[program]; cmd != nil {
			_ = cmd.Process.Kill() // it may have ended
			_ = cmd.Wait()         // its error is the signal
			delete(c.running, program)
		}
	}
}

func (c *controlPlane) stopKubernetes() {
	c.kill("kube-controller-manager", "kube-scheduler", "kube-apiserver")
}

func (c *controlPlane) stop() {
	c.stopKubernetes()
	c.kill("etcd")
}

// withoutAPIServer runs work while the API server's port is closed.
func withoutAPIServer(t *testing.T, work func()) {
	cluster.stopKubernetes()
	defer func() { require.NoError(t, cluster.startKubernetes()) }()
	work()
}

// request gives fs.ErrNotExist for a missing object. A PATCH is a strategic merge.
func request(client *http.Client, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequest(method, cluster.url()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if req.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(response.Body)
	switch err = errors.Join(err, response.Body.Close()); {
	case response.StatusCode == http.StatusNotFound:
		err = fmt.Errorf("%s %s: %w", method, path, fs.ErrNotExist)
	case response.StatusCode >= http.StatusMultipleChoices:
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func get[Object any](path string) (object Object, err error) {
	answer, err := request(cluster.admin, http.MethodGet, path, nil)
	if err == nil {
		err = json.Unmarshal(answer, &object)
	}
	return object, err
}

func mustGet[Object any](t *testing.T, path string) Object {
	t.Helper()
	object, err := get[Object](path)
	require.NoError(t, err)
	return object
}

// create fills the object in from the answer.
func create[Object any](collection string, object *Object) error {
	body, err := json.Marshal(object)
	if err == nil {
		body, err = request(cluster.admin, http.MethodPost, collection, body)
	}
	if err == nil {
		err = json.Unmarshal(body, object)
	}
	return err
}

func patch(path, change string) error {
	_, err := request(cluster.admin, http.MethodPatch, path, []byte(change))
	return err
}

func remove(path string) error {
	if _, err := request(cluster.admin, http.MethodDelete, path, nil); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// atOnce ends the path of a pod that is to leave the API now, as when its kubelet is done with it.
const atOnce = "?gracePeriodSeconds=0"

func podPath(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/pods/" + name
}

func helm(args ...string) (string, error) {
	cmd := exec.Command("helm", append(args, "--namespace=kube-system")...)
	// Helm gets none of the user's settings, so that it can reach no cluster but this one.
	cmd.Env = []string{"KUBECONFIG=" + clusterFile("kubeconfig"), "HOME=" + workDir}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", cmd.Args, err, output)
	}
	return string(output), err
}
