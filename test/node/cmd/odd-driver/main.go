// Command odd-driver is the example CSI driver, changed in one way that real drivers differ from it. Its name says which.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
	"github.com/unstick/unstick/test/node/cluster"
)

func main() {
	name := flag.String("name", "", "the driver's name")
	node := flag.String("node", "", "the node's name")
	images := flag.String("images", "", "directory that holds the volumes")
	socket := flag.String("socket", "", "path at which to serve CSI")
	registration := flag.String("registration", "", "path at which to register with the kubelet")
	flag.Parse()

	mounter := mountutil.New("")
	driver := csidriver.New(csidriver.Config{Name: *name, NodeID: *node, Images: *images, Mounter: mounter})
	odd, known := map[cluster.Driver]csi.NodeServer{
		cluster.ForgetfulDriver: forgetful{driver},
		cluster.DirectDriver:    direct{driver},
		cluster.AttachingDriver: attaching{driver},
		cluster.NFSDriver:       share{Driver: driver, fsType: "nfs", mounter: mounter},
		cluster.SMBDriver:       share{Driver: driver, fsType: "cifs", mounter: mounter},
		cluster.AzureDiskDriver: byURI{driver},
	}[cluster.Driver(*name)]
	if !known {
		log.Fatalf("there is no driver %q", *name)
	}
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
	csi.RegisterNodeServer(server, odd)
	log.Fatal(server.Serve(calls))
}
