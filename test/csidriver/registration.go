package csidriver

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Register tells the kubelet where the driver's socket is, until ctx ends. The
// listener must be in the kubelet's plugins_registry directory. A driver that
// runs as a pod leaves this to the node-driver-registrar sidecar.
func (d *Driver) Register(ctx context.Context, listener net.Listener, socket string) error {
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, &registrar{name: d.config.Name, socket: socket})
	return serve(ctx, server, listener)
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	name, socket string
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: r.name, Endpoint: r.socket, SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (*registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	klog.InfoS("The kubelet has answered", "registered", s.GetPluginRegistered(), "error", s.GetError())
	return &registration.RegistrationStatusResponse{}, nil
}
