package daemons

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

const (
	fileName = "results"
	writes   = 32
)

// content is a megabyte.
var content = bytes.Repeat([]byte("precious results"), 1<<16)

func isWhole(path string) bool {
	stored, err := os.ReadFile(path)
	return err == nil && bytes.Equal(stored, content)
}

// pod is a process that has a new file open in the volume. It is outside the driver's PID namespace.
type pod struct{ *scratchnode.Process }

// startPod starts a pod that will write its file at once, and exit.
func (v *volume) startPod() pod { return pod{v.Start("pod", v.target, "0s", "")} }

// startSlowPod starts a pod that will spread its writes over that time, and stay in the volume until the file is stored.
func (v *volume) startSlowPod(length time.Duration) pod {
	return pod{v.Start("pod", v.target, (length / writes).String(), v.storedFile())}
}

func (v *volume) letWrite(p pod) { v.Must(syscall.Kill(p.PID, syscall.SIGUSR1)) }

// runPod returns when a pod has written its file, closed it and exited.
func (v *volume) runPod() {
	p := v.startPod()
	v.letWrite(p)
	v.Must(p.Wait())
}

func playPod(args []string, ready func()) error {
	dir, stored := args[0], args[2]
	pause, err := time.ParseDuration(args[1])
	if err := errors.Join(err, os.Chdir(dir)); err != nil {
		return err
	}
	file, err := os.Create(fileName)
	if err != nil {
		return err
	}
	begin := make(chan os.Signal, 1)
	signal.Notify(begin, syscall.SIGUSR1)
	ready()
	<-begin
	began, written := time.Now(), 0
	for chunk := range slices.Chunk(content, len(content)/writes) {
		time.Sleep(time.Until(began.Add(time.Duration(written) * pause)))
		if _, err := file.Write(chunk); err != nil {
			return err
		}
		written++
	}
	if err := file.Close(); err != nil {
		return err
	}
	for end := time.Now().Add(patience); stored != "" && !isWhole(stored) && time.Now().Before(end); {
		time.Sleep(tick)
	}
	return nil
}
