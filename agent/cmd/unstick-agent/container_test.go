package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/util/cert"
)

// These tests are not parallel, since an agent looks at every process that is called kubelet.

func TestFromAContainerItWorksInTheKubeletsNamespace(t *testing.T) {
	r := newRig(t)
	r.Start("kubelet")
	p, host := r.pod(), r.HostDir("db.sqlite")
	r.Bind(host, p.scratch, "data")

	agent := r.start(r.inContainer("", "--mode=fix"))

	r.awaitHold(p)
	p.container.Stop()
	r.tearDown(p)
	r.RequireIntact(host)
	r.awaitEvent("Released")
	require.NoDirExists(t, fmt.Sprintf("/proc/%d/root%s", agent.Process.Pid, r.Root), "kubectl exec has to find the container's files")
	agent.stop()
}

// Here the host's files lead to a server whose certificate has another name, and only the container's to the right one.
func TestTheAPIServersNameIsResolvedAsThePodDoes(t *testing.T) {
	r := newRig(t)
	r.Start("kubelet")
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	r.Must(err)
	pair, err := tls.X509KeyPair(certificate, key)
	r.Must(err)
	r.Write(string(certificate), r.credentials, "ca.crt")
	port := r.api.Listener.Addr().(*net.TCPAddr).Port
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.2:", port))
	r.Must(err)
	named := &httptest.Server{Listener: listener, Config: &http.Server{Handler: r.api.Config.Handler}, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
	named.StartTLS()
	t.Cleanup(func() { named.CloseClientConnections(); named.Close() })
	hosts := r.Write("127.0.0.2 localhost\n", t.TempDir(), "hosts")

	agent := r.start(r.inContainer("mount --bind '"+hosts+"' /etc/hosts", fmt.Sprint("--api-server=https://localhost:", port)))

	agent.awaitMetric("unstick_api_server_up 1")
}

func TestItFollowsAKubeletThatRestartsInAContainer(t *testing.T) {
	r := newRig(t)
	kubelet, p := r.StartIn(unix.CLONE_NEWNS, "kubelet"), r.pod(bidirectional)
	agent := r.start(r.inContainer("", "--mode=fix", "--interval=1s"))
	r.awaitHold(p)
	namespaceOf := func(pid string) string {
		link, _ := os.Readlink("/proc/" + pid + "/ns/mnt") // between two workers there is none
		return link
	}

	kubelet.Stop()
	kubelet = r.StartIn(unix.CLONE_NEWNS, "kubelet")

	r.Eventually("a worker in the new namespace", func() bool {
		lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", agent.Process.Pid))
		r.Must(err)
		return slices.ContainsFunc(lists, func(list string) bool {
			worker, _ := os.ReadFile(list) // the thread may have ended
			return namespaceOf(strings.TrimSpace(string(worker))) == namespaceOf(fmt.Sprint(kubelet.PID))
		})
	})
	require.FileExists(t, p.hold())
	r.awaitHold(r.pod(bidirectional))
}
