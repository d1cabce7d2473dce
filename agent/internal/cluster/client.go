// Package cluster is all that the agent asks of the API server and tells it.
package cluster

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// IgnoreAnnotation has the agent only observe a pod or a node.
const IgnoreAnnotation = "unstick/ignore"

// Ignores reports whether annotations opt out. Some templates print a boolean as "True".
func Ignores(annotations map[string]string) bool {
	return strings.EqualFold(annotations[IgnoreAnnotation], "true")
}

// Component is the agent's name in Events and to the API server.
const Component = "unstick-agent"

const requestTimeout = 10 * time.Second

// Client speaks for one node. It knows the core group alone, since client-go's full set would double the agent's memory.
type Client struct {
	rest   *rest.RESTClient
	scheme *runtime.Scheme
	node   string
}

// New takes the directory of a service account's token and ca.crt. It reads the token again when that is renewed.
// dial may be nil.
func New(server, credentials, node string, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	client, err := rest.RESTClientFor(&rest.Config{
		Host: server, APIPath: "/api", UserAgent: Component, QPS: 10, Burst: 20, Dial: dial,
		BearerTokenFile: filepath.Join(credentials, corev1.ServiceAccountTokenKey),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(credentials, corev1.ServiceAccountRootCAKey)},
		ContentConfig: rest.ContentConfig{
			GroupVersion:         &corev1.SchemeGroupVersion,
			NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
			AcceptContentTypes:   runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("use the service account: %w", err)
	}
	return &Client{rest: client, scheme: scheme, node: node}, nil
}
