// Command csidriver runs the example CSI driver on a node.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
)

var (
	name         = flag.String("name", "loop.unstick.test", "the driver's `name`")
	node         = flag.String("node", "", "the node's `name` (required)")
	images       = flag.String("images", "", "`directory` that holds the volumes (required)")
	socket       = flag.String("socket", "", "`path` at which to serve CSI (required)")
	registration = flag.String("registration", "", "`path` in the kubelet's plugins_registry at which to register")
	abortHung    = flag.Bool("abort-hung", false, "cut the connection of a hung mount that keeps a volume from being unpublished")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatalf("csidriver: %v", err)
	}
}

func run() error {
	if *node == "" || *images == "" || *socket == "" {
		return errors.New("-node, -images and -socket are required")
	}
	// The kubelet has another working directory.
	endpoint, err := filepath.Abs(*socket)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)

	driver := csidriver.New(csidriver.Config{Name: *name, NodeID: *node, Images: *images, Mounter: mountutil.New(""), AbortHung: *abortHung})
	if err := driver.Restore(ctx); err != nil {
		log.Printf("csidriver: some running pods still have dead volumes: %v", err)
	}
	calls, err := csidriver.Listen(endpoint)
	if err != nil {
		return err
	}
	group.Go(func() error { return driver.Serve(ctx, calls) })
	if *registration != "" {
		kubelet, err := csidriver.Listen(*registration)
		if err != nil {
			return err
		}
		group.Go(func() error { return driver.Register(ctx, kubelet, endpoint) })
	}
	return group.Wait()
}
