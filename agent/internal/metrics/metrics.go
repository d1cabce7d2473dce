// Package metrics serves the agent's metrics and its health. Serving reads only memory, so no volume can block it.
package metrics

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/unstick/unstick/reconstruct"
)

// A scan gives up after about half a minute, so the loop has stopped if none has ended for this much longer than its interval.
const stalled = 5 * time.Minute

// Metrics is an http.Handler for /metrics, /healthz and /readyz.
type Metrics struct {
	*http.ServeMux
	Holds, APIServerUp, Standby prometheus.Gauge
	HeldVolumes                 *prometheus.GaugeVec
	Withheld, WakesHeldBack     *prometheus.CounterVec

	actions      *prometheus.CounterVec
	scanFailures prometheus.Counter
	scanSeconds  prometheus.Histogram
	lastScan     prometheus.Gauge
	findings     findings
	lastAttempt  atomic.Int64
}

// New takes the time between two scans at rest, and the values of the label "action".
func New(interval time.Duration, actions []string) *Metrics {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m := &Metrics{
		ServeMux:    http.NewServeMux(),
		Holds:       gauge("unstick_holds", "Volumes that are held."),
		APIServerUp: gauge("unstick_api_server_up", "1 if the agent has its node's pods, and its last read of the node succeeded."),
		Standby:     gauge("unstick_standby", "1 while another agent looks after this node."),
		HeldVolumes: with.NewGaugeVec(prometheus.GaugeOpts{Name: "unstick_held_volume", Help: "1 for each volume that is held."},
			[]string{"pod_namespace", "pod_name", "pod_uid", "volume"}),
		Withheld: with.NewCounterVec(prometheus.CounterOpts{Name: "unstick_withheld_actions_total", Help: "Actions that the settings did not allow."},
			[]string{"action"}),
		WakesHeldBack: with.NewCounterVec(prometheus.CounterOpts{Name: "unstick_wakes_held_back_total", Help: "Wakes for which a condition failed."},
			[]string{"condition"}),
		actions: with.NewCounterVec(prometheus.CounterOpts{Name: "unstick_actions_total", Help: "Actions, by how they ended."},
			[]string{"action", "result"}),
		scanFailures: with.NewCounter(prometheus.CounterOpts{Name: "unstick_scan_failures_total", Help: "Scans that could not read the node."}),
		scanSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "unstick_scan_duration_seconds", Help: "Time that a scan took.", Buckets: []float64{0.05, 0.2, 1, 5, 30},
		}),
		lastScan: gauge("unstick_last_scan_timestamp_seconds", "When the last scan succeeded."),
	}
	// An increase from a series that did not exist is invisible to an alert.
	for _, action := range actions {
		m.Withheld.WithLabelValues(action)
		m.actions.WithLabelValues(action, "success")
		m.actions.WithLabelValues(action, "failure")
	}
	m.lastAttempt.Store(time.Now().Unix())
	registry.MustRegister(&m.findings, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	m.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	m.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		since := time.Since(time.Unix(m.lastAttempt.Load(), 0)).Round(time.Second)
		answer(w, since < interval+stalled, fmt.Sprint("no scan has ended for ", since))
	})
	m.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, m.findings.last.Load() != nil, "the first scan has not succeeded")
	})
	return m
}

func answer(w http.ResponseWriter, ok bool, otherwise string) {
	if !ok {
		http.Error(w, otherwise, http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the client has gone
}

// Acted counts an action.
func (m *Metrics) Acted(action string, err error) {
	result := "success"
	if err != nil {
		result = "failure"
	}
	m.actions.WithLabelValues(action, result).Inc()
}

// Scanned records the end of a scan.
func (m *Metrics) Scanned(took time.Duration, err error) {
	m.lastAttempt.Store(time.Now().Unix())
	m.scanSeconds.Observe(took.Seconds())
	if err != nil {
		m.scanFailures.Inc()
		return
	}
	m.lastScan.SetToCurrentTime()
}

// Found replaces the findings.
func (m *Metrics) Found(found []reconstruct.Finding) {
	counts := map[[3]string]float64{}
	for _, f := range found {
		counts[[3]string{string(f.Code), string(f.Severity), f.Driver}]++
	}
	m.findings.last.Store(&counts)
}

// findings is a collector of its own, since a scrape could catch a GaugeVec between its reset and its refill.
type findings struct {
	last atomic.Pointer[map[[3]string]float64]
}

var findingsDesc = prometheus.NewDesc("unstick_findings", "Causes that the last scan found.", []string{"code", "severity", "driver"}, nil)

func (*findings) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- findingsDesc }

func (f *findings) Collect(metrics chan<- prometheus.Metric) {
	if last := f.last.Load(); last != nil {
		for labels, count := range *last {
			metric, err := prometheus.NewConstMetric(findingsDesc, prometheus.GaugeValue, count, labels[:]...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(findingsDesc, err)
			}
			metrics <- metric
		}
	}
}
