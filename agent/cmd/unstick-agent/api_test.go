package main

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
)

// api serves the requests that the agent's role allows, and fails the test on any other.
type api struct {
	*httptest.Server
	t testing.TB

	mu      sync.Mutex
	pods    map[types.UID]*corev1.Pod
	history []change
	changed chan struct{}
	node    corev1.Node
	events  []corev1.Event
	// refusal is the status of every answer, unless it is 0.
	refusal int
	// daemonSet is the agent's own as JSON, and empty if that is deleted.
	daemonSet string
	// terminating is a namespace that is being deleted.
	terminating string
	// unwatched pods are in a list, and their creation is in no watch.
	unwatched []corev1.Pod
}

type change struct {
	Type   watch.EventType `json:"type"`
	Object *corev1.Pod     `json:"object"`
}

const (
	nodeName = "worker-1"
	token    = "secret"
)

func newAPI(t testing.TB) *api {
	a := &api{t: t, pods: map[types.UID]*corev1.Pod{}, changed: make(chan struct{}), daemonSet: "{}"}
	a.node.TypeMeta, a.node.Name = kind("Node"), nodeName
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/pods", a.servePods)
	mux.HandleFunc("GET /api/v1/nodes/"+nodeName, func(w http.ResponseWriter, _ *http.Request) { a.do(func() { reply(w, &a.node) }) })
	mux.HandleFunc("PATCH /api/v1/nodes/"+nodeName+"/status", a.patchNode)
	mux.HandleFunc("GET /apis/apps/v1/namespaces/kube-system/daemonsets/unstick-agent", func(w http.ResponseWriter, r *http.Request) {
		a.do(func() {
			if a.daemonSet == "" {
				http.NotFound(w, r)
			}
			_, _ = io.WriteString(w, a.daemonSet) // the agent has stopped
		})
	})
	mux.HandleFunc("POST /api/v1/namespaces/{namespace}/events", a.takeEvent)
	mux.HandleFunc("PATCH /api/v1/namespaces/{namespace}/events/{name}", a.takeEvent)
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the role does not allow %s %s", r.Method, r.URL)
	})
	a.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer "+token, r.Header.Get("Authorization"))
		var refusal int
		if a.do(func() { refusal = a.refusal }); refusal != 0 {
			http.Error(w, "refused", refusal)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { a.CloseClientConnections(); a.Close() })
	return a
}

func (a *api) certificate() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate().Raw}))
}

func kind(name string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: name} }

func reply(w http.ResponseWriter, object runtime.Object) {
	_ = json.NewEncoder(w).Encode(object) // the agent has stopped
}

func (a *api) do(work func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	work()
}

func (a *api) patchNode(w http.ResponseWriter, r *http.Request) {
	patch, unread := io.ReadAll(r.Body)
	a.do(func() {
		old, unwritten := json.Marshal(a.node)
		merged, err := strategicpatch.StrategicMergePatch(old, patch, a.node)
		a.node = corev1.Node{}
		assert.NoError(a.t, errors.Join(unread, unwritten, err, json.Unmarshal(merged, &a.node)))
		reply(w, &a.node)
	})
}

func (a *api) conditions() (all []corev1.NodeCondition) {
	a.do(func() { all = a.node.Status.Conditions })
	return all
}

func (a *api) takeEvent(w http.ResponseWriter, r *http.Request) {
	var terminating string
	if a.do(func() { terminating = a.terminating }); r.PathValue("namespace") == terminating {
		w.WriteHeader(http.StatusForbidden)
		reply(w, &metav1.Status{
			TypeMeta: kind("Status"), Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}},
		})
		return
	}
	event := corev1.Event{TypeMeta: kind("Event")}
	if json.NewDecoder(r.Body).Decode(&event) == nil {
		a.do(func() { a.events = append(a.events, event) })
	}
	reply(w, &event)
}

func (a *api) servePods(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	assert.Equal(a.t, "spec.nodeName="+nodeName, query.Get("fieldSelector"))
	switch {
	case query.Has("sendInitialEvents"):
		http.Error(w, "as a server without streamed lists", http.StatusBadRequest)
	case query.Has("watch"):
		a.stream(w, r)
	default:
		a.do(func() {
			list := corev1.PodList{TypeMeta: kind("PodList")}
			list.ResourceVersion = strconv.Itoa(len(a.history))
			for _, pod := range a.pods {
				list.Items = append(list.Items, *pod)
			}
			if !query.Has("resourceVersion") {
				list.Items = append(list.Items, a.unwatched...)
			}
			reply(w, &list)
		})
	}
}

func (a *api) stream(w http.ResponseWriter, r *http.Request) {
	next, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion")) // without one, from the start
	for {
		var news []change
		var changed chan struct{}
		a.do(func() { news, changed, next = a.history[next:], a.changed, len(a.history) })
		for _, c := range news {
			_ = json.NewEncoder(w).Encode(c) // the agent has stopped
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

// put creates or changes a pod.
func (a *api) put(uid types.UID, edit func(*corev1.Pod)) {
	a.do(func() {
		pod := &corev1.Pod{TypeMeta: kind("Pod"), ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: "shop", Name: "pod-" + string(uid)}}
		if old := a.pods[uid]; old != nil {
			pod = old.DeepCopy()
		}
		edit(pod)
		a.pods[uid] = pod
		a.announce(watch.Modified, pod)
	})
}

func (a *api) remove(uid types.UID) {
	a.do(func() {
		a.announce(watch.Deleted, a.pods[uid].DeepCopy())
		delete(a.pods, uid)
	})
}

func (a *api) announce(what watch.EventType, pod *corev1.Pod) {
	pod.ResourceVersion = strconv.Itoa(len(a.history) + 1)
	a.history = append(a.history, change{what, pod})
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *api) event(reason string) (event corev1.Event, found bool) {
	a.do(func() {
		if i := slices.IndexFunc(a.events, func(e corev1.Event) bool { return e.Reason == reason }); i >= 0 {
			event, found = a.events[i], true
		}
	})
	return event, found
}
