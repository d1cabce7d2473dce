package daemons

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// A program is a FUSE daemon.
type program struct {
	name string
	// writesBack says that a file is stored only some time after it was closed, and never if the daemon ends first.
	writesBack bool
	args       func(v *volume) []string
}

var (
	rclone = program{name: "rclone", writesBack: true, args: func(v *volume) []string {
		return []string{
			"mount", v.remote, v.staged, "--config=", "--cache-dir=" + v.Mkdir(v.Base, "cache"),
			"--vfs-cache-mode=writes", "--vfs-write-back=2s",
		}
	}}
	sshfs  = sshfsWith("reconnect")
	bindfs = program{name: "bindfs", args: func(v *volume) []string { return []string{"-f", "--no-allow-other", v.remote, v.staged} }}
)

const sftpServer = "/usr/lib/openssh/sftp-server"

// sshfsWith has a script in the place of ssh, so that nothing uses the network.
func sshfsWith(options string) program {
	return program{name: "sshfs", args: func(v *volume) []string {
		scratchnode.NeedProgram(v.t, sftpServer)
		// The shell reads the script. To execute a file that was just written can fail while other tests fork.
		ssh := v.Write(`cd "$(dirname "$0")" && [ ! -e offline ] && echo $$ >sftp.pid && exec `+sftpServer+"\n", v.Base, "ssh")
		return []string{"-f", "-o", options + ",ssh_command=sh " + ssh, "volume:" + v.remote, v.staged}
	}}
}

// volume is a CSI volume that is staged by a daemon, and published to one pod.
type volume struct {
	*scratchnode.Node
	t *testing.T
	// server is a bindfs that shows the directory storage at remote. It is the daemon's backend, and can be stalled.
	server, daemon  *process
	storage, remote string
	staged, target  string
}

// newVolume runs the daemon outside the driver's container, as a driver does whose volumes must outlive its restarts.
func newVolume(t *testing.T, daemon program) *volume {
	scratchnode.NeedRoot(t)
	v := &volume{Node: scratchnode.NewNode(t, scratchnode.NoLoops), t: t}
	v.storage, v.remote = v.Mkdir(v.Base, "storage"), v.Mkdir(v.Host, "remote")
	v.server = v.serve(v.remote, "bindfs", "-f", "--no-allow-other", v.storage, v.remote)
	csi := v.Driver("s3.csi.example.com")
	v.staged = csi.Staged("bucket")
	v.daemon = v.serve(v.staged, daemon.name, daemon.args(v)...)
	v.target = v.Bind(v.staged, v.Mkdir(csi.Target(v.Pod(), "bucket")))
	return v
}

// process is a daemon that the test has started.
type process struct {
	*os.Process
	ended chan struct{}
}

// serve returns once the program has mounted point.
func (v *volume) serve(point, name string, args ...string) *process {
	scratchnode.NeedProgram(v.t, name)
	log, err := os.CreateTemp(v.Base, name)
	v.Must(err)
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	v.Must(cmd.Start())
	v.Must(log.Close())
	p := &process{Process: cmd.Process, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // a daemon that was signalled fails, and only the storage is judged
		close(p.ended)
	}()
	v.t.Cleanup(func() {
		if p.signal(syscall.SIGKILL); v.t.Failed() {
			text, _ := os.ReadFile(log.Name()) // it only helps to explain the failure
			v.t.Logf("%s said: %s", name, text)
		}
	})
	require.Eventually(v.t, func() bool { return len(v.Mounts(point)) > 0 }, patience, tick, "%s did not mount", name)
	return p
}

func (p *process) signal(signal syscall.Signal) { _ = p.Signal(signal) } // it may have ended

// stall stops the process for that long, and returns when it will go on.
func (p *process) stall(length time.Duration) time.Time {
	p.signal(syscall.SIGSTOP)
	end := time.Now().Add(length)
	time.AfterFunc(length, func() { p.signal(syscall.SIGCONT) })
	return end
}

func (p *process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.ended:
		return true
	case <-time.After(limit):
		return false
	}
}

func (v *volume) storedFile() string { return filepath.Join(v.storage, fileName) }
