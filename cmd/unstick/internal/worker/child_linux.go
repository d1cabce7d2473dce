package worker

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

const (
	messageVariable = "UNSTICK_WORKER"

	exitCodeFD = 3
	fileFD     = 4
)

var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}

// Serve returns at once, unless Run started this process. It then calls work with the Job's Message and File,
// and with a context that ends on an interrupt, and exits with the code that work returns.
func Serve(work func(ctx context.Context, message string, given *os.File) int) {
	message, isChild := os.LookupEnv(messageVariable)
	if !isChild {
		return
	}
	// Otherwise ps calls this process "exe". A failure only leaves that name.
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	// A umount(8) that this process starts, and that hangs, must not keep these open.
	syscall.CloseOnExec(exitCodeFD)
	syscall.CloseOnExec(fileFD)

	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals...)
	go func() {
		<-signals
		cancel(errors.New("interrupted"))
	}()

	given := os.NewFile(fileFD, "input")
	code := work(ctx, message, given)
	for _, file := range []*os.File{given, os.Stdin, os.Stdout, os.Stderr} {
		file.Close()
	}
	_, _ = syscall.Write(exitCodeFD, []byte{byte(code)}) // without a parent, nobody wants it
	os.Exit(code)
}
