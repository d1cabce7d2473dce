// Package worker runs a command's work in a child process, so that the command can always exit.
//
// A thread whose request a FUSE server has read cannot be killed until the server answers. Its process then never
// ends, and keeps its descriptors open. So the child gets pipes of its own, and sends its exit code through one.
package worker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
)

// Job is a run of this program, with the same arguments.
type Job struct {
	// Enter is called on the thread that then starts the child.
	Enter func() error
	// Message is a text for the child, and Stdin and File are files for it. They may be nil.
	Message     string
	Stdin, File *os.File
	// Limit, unless it is 0, is the time after which the child is to stop by itself.
	Limit time.Duration
}

const (
	// stopGrace is how long a child has to say what it did, once it is to stop.
	stopGrace = 3 * time.Second
	// exitTimeout is how long Run waits for the child to end, and so to let go of the mounts. One that can end does so at once.
	exitTimeout = 500 * time.Millisecond
)

// Run relays the child's output, and returns its exit code.
func Run(job Job) (code int, err error) {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0], cmd.Dir, cmd.Env = os.Args[0], "/", append(os.Environ(), messageVariable+"="+job.Message)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if job.Stdin != nil {
		cmd.Stdin = job.Stdin
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals...)
	defer signal.Stop(signals)

	c := &child{cmd: cmd, ended: make(chan struct{})}
	if err := c.start(job); err != nil {
		return 0, err
	}
	code, err = c.await(signals, job.Limit)
	if err != nil {
		_ = cmd.Process.Kill() // it may have ended
	}
	select {
	case <-c.ended:
	case <-time.After(exitTimeout):
	}
	for _, r := range c.relays {
		if err != nil {
			// A child that sent no exit code has not closed its end of this pipe, and perhaps never will.
			_ = r.from.SetReadDeadline(time.Now().Add(exitTimeout))
		}
		if failure := <-r.done; err == nil && failure != nil {
			err = fmt.Errorf("write the output: %w", failure)
		}
	}
	return code, err
}

type child struct {
	cmd          *exec.Cmd
	relays       []relay
	exitCodePipe *os.File
	ended        chan struct{}
}

// relay copies one of the child's outputs to this process's.
type relay struct {
	from *os.File
	done chan error
}

func (c *child) relayTo(out *os.File) (*os.File, error) {
	from, end, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r := relay{from: from, done: make(chan error, 1)}
	c.relays = append(c.relays, r)
	go func() {
		_, err := io.Copy(struct{ io.Writer }{out}, struct{ io.Reader }{from})
		_, _ = io.Copy(io.Discard, from) // after a failure, so that the child is not held up in mid-step
		r.done <- err
	}()
	return end, nil
}

func (c *child) start(job Job) error {
	stdout, err := c.relayTo(os.Stdout)
	if err != nil {
		return err
	}
	defer stdout.Close()
	// One pipe for one destination keeps the lines in order.
	stderr := stdout
	if !sameFile(os.Stdout, os.Stderr) {
		if stderr, err = c.relayTo(os.Stderr); err != nil {
			return err
		}
		defer stderr.Close()
	}
	var childsEnd *os.File
	if c.exitCodePipe, childsEnd, err = os.Pipe(); err != nil {
		return err
	}
	defer childsEnd.Close()
	if job.File == nil {
		// Serve closes that descriptor. If it were left free, the child's runtime would have taken it for itself.
		if job.File, err = os.Open(os.DevNull); err != nil {
			return err
		}
		defer job.File.Close()
	}
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.ExtraFiles = stdout, stderr, []*os.File{childsEnd, job.File}

	started := make(chan error)
	go func() {
		// The thread is never unlocked: Enter changes its namespace, and the child is killed when it ends.
		runtime.LockOSThread()
		err := job.Enter()
		if err == nil {
			if err = c.cmd.Start(); err != nil {
				err = fmt.Errorf("run this program again (in another mount namespace, that needs a static build): %w", err)
			}
		}
		if started <- err; err == nil {
			_ = c.cmd.Wait() // the exit code comes through the pipe
			close(c.ended)
		}
	}()
	return <-started
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

var errNoExitCode = errors.New("the process that does the work ended without a result; run this again")

// await returns the child's exit code. It passes signals on, and gives up on a child that does not stop in time.
func (c *child) await(signals <-chan os.Signal, limit time.Duration) (int, error) {
	var overdue <-chan time.Time
	if limit > 0 {
		overdue = time.After(limit + stopGrace)
	}
	var interrupted time.Time
	for dead := false; ; {
		var code [1]byte
		_ = c.exitCodePipe.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // a pipe takes deadlines
		if _, err := c.exitCodePipe.Read(code[:]); err == nil {
			return int(code[0]), nil
		} else if dead || !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, errNoExitCode
		}
		// A stuck thread keeps the pipe open, so a zombie main thread is the only sign that the child has died.
		dead = strings.HasPrefix(podprocs.Status("/proc/" + strconv.Itoa(c.cmd.Process.Pid))["State"], "Z")
		select {
		case received := <-signals:
			_ = c.cmd.Process.Signal(received) // it may have ended
			if interrupted.IsZero() {
				interrupted = time.Now()
			}
		case <-overdue:
			return 0, fmt.Errorf("no result within the timeout of %v", limit)
		default:
		}
		if !interrupted.IsZero() && time.Since(interrupted) > stopGrace {
			return 0, errors.New("interrupted")
		}
	}
}
