package main

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/kubelet/agentpod"
	"github.com/unstick/unstick/reconstruct/codes"
)

// agentPod is the files that the agent's container has, and a stand-in for its API server.
type agentPod struct {
	*rig
	server   *httptest.Server
	settings agentpod.Settings
	// own is the agent's own pod, which every list has.
	own    string
	answer atomic.Pointer[http.HandlerFunc]
}

func newAgentPod(t *testing.T) *agentPod {
	p := &agentPod{rig: newRig(t)}
	p.own = p.startedPod("kube-system", "unstick-agent-x7k2p")
	p.RunIn(p.own)
	p.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		assert.Equal(t, "/api/v1/pods?fieldSelector=spec.nodeName%3Dworker-1", request.RequestURI)
		assert.Equal(t, "Bearer bound-token", request.Header.Get("Authorization"))
		(*p.answer.Load())(w, request)
	}))
	t.Cleanup(p.server.Close)
	credentials := filepath.Dir(p.Write("bound-token\n", t.TempDir(), "token"))
	p.Write(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})), credentials, "ca.crt")
	p.settings = agentpod.Settings{Root: p.Root, PodLogs: p.logs, ProbeTimeout: time.Second, Node: "worker-1", Server: p.server.URL, Credentials: credentials}
	p.serve()
	return p
}

func (p *agentPod) handle(answer http.HandlerFunc) { p.answer.Store(&answer) }

func (p *agentPod) serve(items ...string) {
	list := listOf(append(items, item(p.own, "kube-system", "unstick-agent-x7k2p", ""))...)
	p.handle(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, list) })
}

// exec is the command as kubectl exec starts it: with no flag of the agent's, and no terminal.
func (p *agentPod) exec(args ...string) *exec.Cmd {
	text, err := json.Marshal(p.settings)
	p.Must(err)
	cmd := exec.Command(filepath.Join(binDir, "unstick"), args...)
	cmd.Env = append(os.Environ(), agentpod.Variable+"="+p.Write(string(text), p.t.TempDir(), "settings.json"))
	return cmd
}

func TestInTheAgentsPodTheCommandsNeedNoFlag(t *testing.T) {
	p := newAgentPod(t)
	p.Start("named", "kubelet")
	byName, byUID := p.UniquePod(), p.UniquePod()
	buckets := []string{p.stuck(byName), p.stuck(byUID)}
	p.serve(item(byName, "shop", "db-0", deletedAgo(day)), item(byUID, "shop", "db-1", deletedAgo(day)))
	// The container has no view of the kubelet's directory, and only it has the token.
	secrets := p.settings.Credentials
	p.settings.Credentials = t.TempDir()
	run := func(code int, args ...string) result {
		plain := p.exec(args...)
		cmd := wrapped(plain, fmt.Sprintf("mount -t tmpfs tmpfs %s; mount --bind %s %s", p.Base, secrets, p.settings.Credentials))
		cmd.Env, cmd.SysProcAttr = plain.Env, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		got := p.runCommand(code, cmd)
		require.Empty(t, got.stderr)
		return got
	}

	text := run(exitProblems, "scan").stdout
	require.Contains(t, text, "pod shop/db-0")
	require.Contains(t, text, " unstick release --yes "+uid(byName)+"\n")
	run(exitClean, "release", "shop/db-0")
	run(exitClean, "release", uid(byUID))

	p.RequireGone(buckets[0])
	p.RequireGone(buckets[1])
}

func TestInTheAgentsPodALivePodIsNotReleasedUnasked(t *testing.T) {
	t.Parallel()
	p := newAgentPod(t)
	pod := p.startedPod("shop", "db-0")
	bucket := p.stuck(pod)
	p.serve(item(pod, "shop", "db-0", ""))

	require.Contains(t, p.runCommand(exitFailed, p.exec("release", "shop/db-0")).stderr, "-it to kubectl exec")

	p.RequireMounted(1, bucket)
}

func TestALiveListOfOneNamespaceIsWhole(t *testing.T) {
	t.Parallel()
	p := newAgentPod(t)
	orphan := p.UniquePod()
	p.PodVolume(orphan, "empty-dir", "scratch")
	p.Backdate(orphan, day)

	found := decode[scanReport](t, p.runCommand(exitProblems, p.exec("scan", "-o", "json")))

	require.Equal(t, []string{"stuck " + string(codes.OrphanedPod)}, found.verdicts())
	require.Equal(t, nextCommand{Next: "unstick prune --yes " + uid(orphan), NextIsSafe: true}, found.Pods[0].nextCommand)
	p.runCommand(exitClean, p.exec(strings.Fields(found.Pods[0].Next)[1:]...))
	p.RequireGone(orphan)
}

func TestAPodThatIsMadeWhileTheListIsOnItsWayIsNoOrphan(t *testing.T) {
	t.Parallel()
	p := newAgentPod(t)
	list, young := *p.answer.Load(), filepath.Join(p.Root, "pods", "99999999-2222-3333-4444-555555555555")
	p.handle(func(w http.ResponseWriter, request *http.Request) {
		// A file's time comes from a clock that may be one tick behind.
		time.Sleep(20 * time.Millisecond)
		assert.NoError(t, os.MkdirAll(young+"/volumes", 0o755))
		time.Sleep(20 * time.Millisecond)
		list(w, request)
	})

	plan := decode[planReport](t, p.runCommand(exitClean, p.exec("prune", "--yes", "--min-age=0", "-o", "json")))

	require.Empty(t, plan.Steps)
	require.DirExists(t, young)
}

func TestWithoutTheAPIServerNoEarlierListCounts(t *testing.T) {
	t.Parallel()
	for reason, fail := range map[string]func(*agentPod){
		"connection refused": func(p *agentPod) { p.server.Close() },
		"403 Forbidden: no role": func(p *agentPod) {
			p.handle(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, `{"message":"no role"}`, http.StatusForbidden)
			})
		},
		"failed to verify certificate": func(p *agentPod) {
			p.settings.Server = strings.Replace(p.server.URL, "https://127.0.0.1", "localhost", 1)
		},
		"unexpected EOF":     func(p *agentPod) { p.handle(cutShort) },
		"has no certificate": func(p *agentPod) { p.Write("", p.settings.Credentials, "ca.crt") },
	} {
		p := newAgentPod(t)
		pod := p.startedPod("shop", "db-0")
		bucket := p.stuck(pod)
		p.serve(item(pod, "shop", "db-0", deletedAgo(day)))
		require.True(t, decode[scanReport](t, p.runCommand(exitProblems, p.exec("scan", "-o", "json"))).Pods[0].NextIsSafe)
		fail(p)

		scan := p.runCommand(exitProblems, p.exec("scan", "-o", "json"))
		require.Regexp(t, "going on without a list.*"+reason, scan.stderr)
		require.False(t, decode[scanReport](t, scan).Pods[0].NextIsSafe)
		require.Contains(t, p.runCommand(exitFailed, p.exec("release", "shop/db-0")).stderr, "no terminal")
		for _, args := range [][]string{{"release", "--deleted", "--yes"}, {"prune", "--yes", "--min-age=0"}} {
			require.Regexp(t, "^unstick: no list of pods: .*"+reason, p.runCommand(exitFailed, p.exec(args...)).stderr)
		}
		p.RequireMounted(1, bucket)

		p.runCommand(exitClean, p.exec("release", "--yes", "shop/db-0"))
		p.RequireGone(bucket)
	}
}

func cutShort(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", "1000")
	_, _ = io.WriteString(w, `{"kind":"PodList","items":[`)
}

func TestAnAPIServerThatNeverAnswersEndsWithTheTimeout(t *testing.T) {
	t.Parallel()
	p := newAgentPod(t)
	p.handle(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })

	require.Contains(t, p.runCommand(exitFailed, p.exec("prune", "--yes", "--timeout=200ms")).stderr, "no answer within 200ms")
}

func TestInTheAgentsPodAFlagComesFirst(t *testing.T) {
	t.Parallel()
	p := newAgentPod(t)
	pod := p.startedPod("shop", "db-0")
	p.stuck(pod)
	p.handle(func(http.ResponseWriter, *http.Request) { t.Error("the API server was asked") })
	p.settings.Root = p.Host
	list := p.list(item(pod, "shop", "db-0", deletedAgo(day)))

	found := decode[scanReport](t, p.runCommand(exitProblems, p.exec("scan", "-o", "json", "--root", p.Root, "--probe-timeout=10s", "--pods", list)))

	require.Equal(t, fmt.Sprintf("unstick release --root %s --probe-timeout 10s --yes --pods %s %s", p.Root, list, uid(pod)), found.Pods[0].Next)
}

func TestWithoutTheAgentsSettingsItSaysSoAndStillScans(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cmd := r.command("scan")
	cmd.Env = append(os.Environ(), agentpod.Variable+"="+r.Base+"/missing")

	require.Contains(t, r.runCommand(exitClean, cmd).stderr, "read the agent's settings")
}
