package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// FrugalGo is the environment of Go programs that are not under test. Collecting garbage, and threads that spin
// and wake each other, would take much of the emulator's time.
var FrugalGo = []string{"GOGC=400", "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"}

var frugalGo = "Environment=" + strings.Join(FrugalGo, " ")

// unit is a daemon that systemd runs. Its output goes to a log that the host fetches.
type unit struct {
	name string
	// settings are lines of a unit file's section [Service].
	settings []string
}

// service is one run of a unit.
type service struct {
	name    string
	process *os.Process
	// logStart is the size that earlier runs had given the log.
	logStart int64
}

func logPath(name string) string { return filepath.Join(guest.Out, name+".log") }

func (u unit) start(command ...string) (*service, error) {
	s := &service{name: u.name}
	if log, err := os.Stat(logPath(u.name)); err == nil {
		s.logStart = log.Size()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	args := []string{"--unit=" + u.name, "--collect", "--setenv=PATH", "--property=StandardOutput=append:" + logPath(u.name)}
	for _, setting := range u.settings {
		args = append(args, "--property="+setting)
	}
	if err := guest.Run("systemd-run", slices.Concat(args, command)...); err != nil {
		return nil, err
	}
	out, err := exec.Command("systemctl", "show", "--property=MainPID", "--value", u.name+".service").Output()
	if err != nil {
		return nil, fmt.Errorf("ask systemd about %s: %w", u.name, err)
	}
	pid, err := strconv.Atoi(string(bytes.TrimSpace(out)))
	if err != nil || pid == 0 {
		return nil, errors.Join(s.exited(), err)
	}
	s.process, err = os.FindProcess(pid)
	return s, err
}

func (s *service) exited() error { return fmt.Errorf("%w: see %s.log", errExited, s.name) }

// awaitOutput waits until this run has printed text that many times.
func (s *service) awaitOutput(text string, times int) error {
	return s.await(func() error {
		n, err := s.count(text)
		if err == nil && n < times {
			return fmt.Errorf("it has not printed %q", text)
		}
		return err
	})
}

// count says how often this run has printed text.
func (s *service) count(text string) (int, error) {
	log, err := os.ReadFile(logPath(s.name))
	if err != nil {
		return 0, err
	}
	return bytes.Count(log[s.logStart:], []byte(text)), nil
}

// await waits for ready, or for the service to die.
func (s *service) await(ready func() error) error {
	return Await(s.name, func() error {
		if s.process.Signal(syscall.Signal(0)) != nil {
			return s.exited()
		}
		return ready()
	})
}

func (s *service) stop() error { return guest.Run("systemctl", "stop", s.name+".service") }
