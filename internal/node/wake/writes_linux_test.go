package wake

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// The lines are in the form that Linux 6.1 and 6.12 print.
func TestWhichNFSRequestsCountAsPendingWrites(t *testing.T) {
	task := func(call string) string {
		return "    8 8880      0 0x3 0x6d10fe44    13539 rpc_default_ops [sunrpc] " + call + " a:call_status [sunrpc] q:xprt_pending\n"
	}
	type client struct{ address, tasks string }
	for name, c := range map[string]struct {
		clients []client
		want    []string
		unknown string
	}{
		"questions and a lease":    {clients: []client{{"10.0.0.2", task("nfsv3 FSSTAT") + task("nfsv4 GETATTR") + task("nfsv4 SEQUENCE")}}},
		"a write":                  {clients: []client{{"10.0.0.2", ""}, {"10.0.0.2", task("nfsv3 WRITE")}}, want: []string{"the request WRITE"}},
		"a procedure not known":    {clients: []client{{"10.0.0.2", task("nfsv4 ZERO")}}, want: []string{"the request ZERO"}},
		"a line not understood":    {clients: []client{{"10.0.0.2", "8 GETATTR\n"}}, want: []string{"a request of an unknown kind"}},
		"a lock":                   {clients: []client{{"10.0.0.2", task("lockdv4 UNLOCK")}}},
		"another server's write":   {clients: []client{{"10.0.0.2", ""}, {"10.0.0.20", task("nfsv3 WRITE")}}},
		"a client with no address": {clients: []client{{"10.0.0.2", ""}, {"", task("nfsv4 COMMIT")}}, want: []string{"the request COMMIT"}},
		"no client of the server":  {clients: []client{{"10.0.0.20", ""}}, unknown: "no client of the server 10.0.0.2"},
		"no list of clients":       {unknown: "CONFIG_SUNRPC_DEBUG"},
	} {
		t.Run(name, func(t *testing.T) {
			debugfs := t.TempDir()
			for i, client := range c.clients {
				dir := filepath.Join(debugfs, "sunrpc/rpc_clnt", string(rune('a'+i)))
				require.NoError(t, os.MkdirAll(dir+"/xprt", 0o755))
				require.NoError(t, os.WriteFile(dir+"/tasks", []byte(client.tasks), 0o644))
				if client.address != "" {
					require.NoError(t, os.WriteFile(dir+"/xprt/info", []byte("netid: tcp\naddr:  "+client.address+"\nport:  2049\n"), 0o644))
				}
			}

			requests, err := nfsRequests(debugfs, &mounttable.Mount{SuperOptions: "rw,mountaddr=10.0.0.20,addr=10.0.0.2,clientaddr=10.0.0.1"})

			if require.Equal(t, c.want, requests); c.unknown == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.unknown)
			}
		})
	}
}

func TestStatisticsWithoutTheListsOfDirtyFilesAreNoProof(t *testing.T) {
	_, err := dirtyFiles("BdiWriteback:  0 kB\nb_dirty_time:  0\nb_io:  0\nb_more_io:  0\n")

	require.ErrorContains(t, err, "b_dirty")
}
