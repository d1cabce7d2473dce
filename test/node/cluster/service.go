package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/unstick/unstick/test/node/guest"
)

// Patience bounds each step that prepares a test. Emulation on a busy machine is slow.
const Patience = 6 * time.Minute

// Await calls check until it returns nil, and gives up with its last error.
func Await(what string, check func() error) error {
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if errors.Is(err, errExited) || time.Now().After(deadline) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(time.Second)
	}
}

var errExited = errors.New("it has exited")

// service is a daemon whose output goes to a log that the host fetches.
type service struct {
	name    string
	process *os.Process
	exited  chan struct{}
	// logStart is the size that earlier runs had given the log.
	logStart int64
}

func logPath(name string) string { return filepath.Join(guest.Out, name+".log") }

func start(name, program string, args ...string) (*service, error) {
	log, err := os.OpenFile(logPath(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	logStart, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	s := &service{name: name, process: cmd.Process, exited: make(chan struct{}), logStart: logStart}
	go func() {
		_ = cmd.Wait() // the reason is in its log
		close(s.exited)
	}()
	return s, nil
}

// output returns what this run has printed.
func (s *service) output() ([]byte, error) {
	log, err := os.ReadFile(logPath(s.name))
	if err != nil {
		return nil, err
	}
	return log[s.logStart:], nil
}

func (s *service) running() error {
	select {
	case <-s.exited:
		return fmt.Errorf("%w: see %s.log", errExited, s.name)
	default:
		return nil
	}
}

// await waits for ready, or for the service to die.
func (s *service) await(ready func() error) error {
	return Await(s.name, func() error {
		if err := s.running(); err != nil {
			return err
		}
		return ready()
	})
}

func (s *service) stop() error {
	if err := s.process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop %s: %w", s.name, err)
	}
	select {
	case <-s.exited:
		return nil
	case <-time.After(Patience):
		return fmt.Errorf("%s does not stop", s.name)
	}
}
