package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	server    = "https://" + serviceAddress
	etcdURL   = "http://127.0.0.1:2379"
	tokenFile = configDir + "/tokens.csv"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: node}}]
clusters: [{name: node, cluster: {server: "` + server + `", certificate-authority: ` + certFile + `}}]
users: [{name: node, user: {token: %q}}]
`

func (n *Node) startControlPlane() error {
	token := rand.Text()
	err := errors.Join(
		WriteFile(tokenFile, token+",admin,admin,system:masters\n"),
		WriteFile(Kubeconfig, fmt.Sprintf(kubeconfig, token)),
		ensureCertificate(),
	)
	if err != nil {
		return err
	}
	_, err = unit{"etcd", []string{frugalGo}}.start("etcd", "--data-dir=/var/lib/etcd", "--logger=zap", "--log-level=error",
		"--heartbeat-interval=500", "--election-timeout=2500",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL)
	if err != nil {
		return err
	}
	authorization := "AlwaysAllow"
	if n.options.Agent {
		authorization = "RBAC"
	}
	n.apiserver, err = unit{"kube-apiserver", []string{frugalGo}}.start("kube-apiserver", "--authorization-mode="+authorization,
		"--etcd-servers="+etcdURL, "--bind-address="+serviceAddress, "--secure-port=443", "--advertise-address="+address,
		"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--token-auth-file="+tokenFile,
		"--service-account-issuer="+server, "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--service-cluster-ip-range=10.96.0.0/24", "--endpoint-reconciler-type=none", "--allow-privileged",
		// They add finalizers and a taint that no controller here removes.
		"--disable-admission-plugins=StorageObjectInUseProtection,TaintNodesByCondition",
		"--kubelet-preferred-address-types=InternalIP",
		"--enable-priority-and-fairness=false")
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(certFile)
	if err != nil {
		return err
	}
	n.API = newAPI(ca, token)
	return n.apiserver.await(func() error { return populate(n.API) })
}

// populate creates the service account that a controller would have.
func populate(api *API) error {
	if _, err := api.Raw("/readyz"); err != nil {
		return err
	}
	err := Create(api, Namespace+"/serviceaccounts", &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: "default"}, AutomountServiceAccountToken: new(false),
	})
	if errors.Is(err, errConflict) {
		return nil // from before a reboot
	}
	return err
}
