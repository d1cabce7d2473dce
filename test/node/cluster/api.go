package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
)

// Namespace is the API path of the namespace that all pods are in.
const Namespace = "/api/v1/namespaces/default"

// ErrNotFound is the API server's answer for an object that does not exist.
var ErrNotFound = errors.New("not found")

var errConflict = errors.New("conflict")

// API is a client of the guest's API server. One run of kubectl takes seconds under emulation.
type API struct {
	client *http.Client
	token  string
}

func newAPI(ca []byte, token string) *API {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	return &API{client: &http.Client{Transport: transport, Timeout: time.Minute}, token: token}
}

type readable interface {
	corev1.Pod | corev1.PodList | corev1.Node | corev1.EventList | version.Info
}

// Get reads one object.
func Get[T readable](api *API, path string) (*T, error) {
	body, err := api.Raw(path)
	if err != nil {
		return nil, err
	}
	var object T
	if err := json.Unmarshal(body, &object); err != nil {
		return nil, fmt.Errorf("decode %s: %w", path, err)
	}
	return &object, nil
}

// Create adds object to the collection at path, and updates it from the answer.
func Create(api *API, path string, object metav1.Object) error {
	return api.send(http.MethodPost, path, object)
}

// Update replaces what is at path with object, and updates it from the answer.
func Update(api *API, path string, object metav1.Object) error {
	return api.send(http.MethodPut, path, object)
}

// Raw returns the body of a GET.
func (a *API) Raw(path string) ([]byte, error) { return a.do(http.MethodGet, path, nil) }

// Delete asks for the object at path to be deleted.
func (a *API) Delete(path string) error {
	_, err := a.do(http.MethodDelete, path, nil)
	return err
}

func (a *API) send(method, path string, object metav1.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return fmt.Errorf("encode %s: %w", object.GetName(), err)
	}
	if body, err = a.do(method, path, body); err != nil {
		return err
	}
	return json.Unmarshal(body, object)
}

// Patch merges a JSON document into the object at path.
func (a *API) Patch(path, patch string) error {
	_, err := a.request(http.MethodPatch, path, "application/strategic-merge-patch+json", []byte(patch))
	return err
}

func (a *API) do(method, path string, body []byte) ([]byte, error) {
	return a.request(method, path, "application/json", body)
}

func (a *API) request(method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequest(method, server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", contentType)
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(response.Body)
	switch err = errors.Join(err, response.Body.Close()); {
	case err != nil:
	case response.StatusCode == http.StatusNotFound:
		err = ErrNotFound
	case response.StatusCode == http.StatusConflict:
		err = errConflict
	case response.StatusCode >= http.StatusMultipleChoices:
		err = fmt.Errorf("%s: %s", response.Status, answer)
	default:
		return answer, nil
	}
	return nil, fmt.Errorf("%s %s: %w", method, path, err)
}
