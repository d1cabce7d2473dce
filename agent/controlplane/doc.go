// Package controlplane tests the agent's image and chart against a real etcd, API server, scheduler and controllers.
// The tests stand in for the kubelet, on scratch nodes with real mounts. Run them with make control-plane-test.
package controlplane
