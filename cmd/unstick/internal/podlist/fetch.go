package podlist

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/agentpod"
	"github.com/unstick/unstick/internal/sys/report"
)

// Fetch asks the agent's API server for the node's pods, with the agent's token, and copies the list to out.
// The request names no resourceVersion, so the answer is current and never an older one from a cache.
func Fetch(ctx context.Context, agent agentpod.Settings, out io.Writer) error {
	request, err := listRequest(ctx, agent)
	if err != nil {
		return err
	}
	transport, err := transportTrusting(filepath.Join(agent.Credentials, "ca.crt"))
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	// A transport, unlike a client, follows no redirect.
	response, err := transport.RoundTrip(request)
	if err == nil {
		err = copyList(out, response)
	}
	if err != nil {
		return fmt.Errorf("ask the API server at %s: %w", report.Quote(request.URL.Host), err)
	}
	return nil
}

func listRequest(ctx context.Context, agent agentpod.Settings) (*http.Request, error) {
	token, err := os.ReadFile(filepath.Join(agent.Credentials, "token"))
	if err != nil {
		return nil, err
	}
	server := strings.TrimSuffix(agent.Server, "/")
	// The agent's client also takes a bare HOST:PORT.
	if !strings.Contains(server, "://") {
		server = "https://" + server
	}
	query := url.Values{"fieldSelector": {"spec.nodeName=" + agent.Node}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/api/v1/pods?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "unstick")
	return request, nil
}

func transportTrusting(caFile string) (*http.Transport, error) {
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s has no certificate", report.Quote(caFile))
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: authorities}}, nil
}

func copyList(out io.Writer, response *http.Response) error {
	defer func() { _ = response.Body.Close() }() // it was only read
	if response.StatusCode == http.StatusOK {
		_, err := io.Copy(out, &cappedReader{Reader: response.Body, left: MaxSize, err: ErrTooLarge})
		return err
	}
	var status struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxValue)).Decode(&status) // a proxy's answer may be no Status
	return fmt.Errorf("it answers %s", report.Quote(strings.TrimSuffix(response.Status+": "+status.Message, ": ")))
}
