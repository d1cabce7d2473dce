//go:build !linux

package main

import (
	"errors"
	"fmt"
	"os"
)

func serveAsWorker() {}

func (*app) startWorker() error {
	return fmt.Errorf("%w: unstick runs on the Linux node itself", errors.ErrUnsupported)
}

func isTerminal(*os.File) bool { return false }
