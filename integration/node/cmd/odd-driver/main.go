// Command forgetful-driver is the example CSI driver with a fault that real
// drivers have had: it reports a volume as unpublished, and leaves it mounted.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/unstick/unstick/integration/csidriver"
	"github.com/unstick/unstick/mountutil"
)

type forgetful struct{ *csidriver.Driver }

func (forgetful) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func main() {
	name := flag.String("name", "", "the driver's name")
	node := flag.String("node", "", "the node's name")
	images := flag.String("images", "", "directory that holds the volumes")
	socket := flag.String("socket", "", "path at which to serve CSI")
	registration := flag.String("registration", "", "path at which to register with the kubelet")
	flag.Parse()

	driver := csidriver.New(csidriver.Config{Name: *name, NodeID: *node, Images: *images, Mounter: mountutil.New("")})
	calls, err := csidriver.Listen(*socket)
	if err != nil {
		log.Fatal(err)
	}
	kubelet, err := csidriver.Listen(*registration)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(driver.Register(context.Background(), kubelet, *socket)) }()

	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, driver)
	csi.RegisterNodeServer(server, forgetful{driver})
	log.Fatal(server.Serve(calls))
}
