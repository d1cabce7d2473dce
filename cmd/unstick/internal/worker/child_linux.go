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
	noteVariable = "UNSTICK_WORKER"

	verdictFD = 3
	inputFD   = 4
)

var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}

// Serve returns at once, unless Run started this process. It then calls work with the Job's Note and Input,
// and with a context that ends on an interrupt, and exits with the code that work returns.
func Serve(work func(ctx context.Context, note string, input *os.File) int) {
	note, isChild := os.LookupEnv(noteVariable)
	if !isChild {
		return
	}
	// Otherwise ps calls it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	// A umount(8) that hangs must not keep them.
	syscall.CloseOnExec(verdictFD)
	syscall.CloseOnExec(inputFD)

	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals...)
	go func() {
		<-signals
		cancel(errors.New("interrupted"))
	}()

	input := os.NewFile(inputFD, "input")
	code := work(ctx, note, input)
	for _, file := range []*os.File{input, os.Stdin, os.Stdout, os.Stderr} {
		file.Close()
	}
	_, _ = syscall.Write(verdictFD, []byte{byte(code)}) // without a parent, nobody wants it
	os.Exit(code)
}
