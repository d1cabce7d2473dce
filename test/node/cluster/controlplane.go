package cluster

import (
	"crypto/rand"
	"errors"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	server    = "https://127.0.0.1:6443"
	etcdURL   = "http://127.0.0.1:2379"
	tokenFile = configDir + "/tokens.csv"
)

func (n *Node) startControlPlane(rbac bool) error {
	token := rand.Text()
	if err := errors.Join(WriteFile(tokenFile, token+",admin,admin,system:masters\n"), ensureCertificate()); err != nil {
		return err
	}
	_, err := start("etcd", "etcd", "--data-dir=/var/lib/etcd", "--logger=zap", "--log-level=error",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL)
	if err != nil {
		return err
	}
	authorization := "AlwaysAllow"
	if rbac {
		authorization = "RBAC"
	}
	n.apiserver, err = start("kube-apiserver", "kube-apiserver", "--authorization-mode="+authorization,
		"--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--advertise-address="+address,
		"--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile, "--token-auth-file="+tokenFile,
		"--service-account-issuer="+server, "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--service-cluster-ip-range=10.96.0.0/24", "--endpoint-reconciler-type=none", "--allow-privileged",
		// It adds finalizers that no controller removes.
		"--disable-admission-plugins=StorageObjectInUseProtection",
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
