package wake

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// pendingWrites looks in two places, since a write is first a dirty page and then a request. The kernel sends a dirty
// page after half a minute, so by the end of a grace period it is usually a request.
func (fs *fileSystem) pendingWrites(sysfs string) (w Writes, err error) {
	debugfs, fusectl := sysfs+"/kernel/debug", sysfs+"/fs/fuse/connections"
	stats, err := os.ReadFile(fmt.Sprintf("%s/bdi/%d:%d/stats", debugfs, fs.mount.Device.Major, fs.mount.Device.Minor))
	if err != nil {
		return w, fmt.Errorf("debugfs must be mounted on the node: %w", err)
	}
	if w.DirtyFiles, err = dirtyFiles(string(stats)); err != nil {
		return w, err
	}
	if fs.mount.IsFUSE() {
		w.Requests, err = fs.fuseRequests(fusectl)
	} else {
		w.Requests, err = nfsRequests(debugfs, fs.mount)
	}
	return w, err
}

// dirtyFiles counts the entries of the kernel's lists. The figures in kB beside them are estimates that miss a few pages.
func dirtyFiles(stats string) (int, error) {
	total := 0
	for _, list := range []string{"b_dirty", "b_io", "b_more_io"} {
		_, rest, _ := strings.Cut("\n"+stats, "\n"+list+":")
		var files int
		if _, err := fmt.Sscan(rest, &files); err != nil {
			return 0, fmt.Errorf("debugfs does not give %s: %w", list, err)
		}
		total += files
	}
	return total, nil
}

// fuseRequests has only the number of a connection's requests to go by. Each that no blocked reader accounts for may be a write.
func (fs *fileSystem) fuseRequests(fusectl string) ([]string, error) {
	pids, err := podprocs.PIDs()
	if err != nil {
		return nil, err
	}
	// The readers come first, so that one who arrives in between makes the count too high and never too low.
	// So does one that is closed to us.
	waiters, _ := fs.waitersAmong(pids)
	// FUSE has the major number 0, so the connection is named by the minor one.
	text, err := os.ReadFile(fmt.Sprintf("%s/%d/waiting", fusectl, fs.mount.Device.Minor))
	if err != nil {
		return nil, fmt.Errorf("fusectl must be mounted on the node: %w", err)
	}
	waiting, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if readers := slices.DeleteFunc(waiters, func(w waiter) bool { return !w.readRequest }); waiting > len(readers) {
		return []string{"a request that is not known to be a read"}, nil
	}
	return nil, err
}

// nfsRequests takes in all of the node's requests to the mount's server, since debugfs does not say which export one is for.
func nfsRequests(debugfs string, m *mounttable.Mount) (requests []string, err error) {
	var address string
	for _, option := range mounttable.SplitOptions(m.SuperOptions) {
		if value, found := strings.CutPrefix(option, "addr="); found {
			address = value
		}
	}
	dir := filepath.Join(debugfs, "sunrpc/rpc_clnt")
	clients, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("the kernel does not list its NFS requests (that needs CONFIG_SUNRPC_DEBUG): %w", err)
	}
	found := false
	for _, client := range clients {
		info, infoErr := os.ReadFile(filepath.Join(dir, client.Name(), "xprt/info"))
		if infoErr == nil && !slices.Contains(strings.Fields(string(info)), address) {
			continue
		}
		// A client whose server is not known counts too.
		tasks, err := os.ReadFile(filepath.Join(dir, client.Name(), "tasks"))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		found = found || infoErr == nil && err == nil
		requests = append(requests, changesAmong(string(tasks))...)
	}
	if !found {
		return nil, fmt.Errorf("%s has no client of the server %s", dir, report.Quote(address))
	}
	return requests, nil
}

// harmless holds the procedures that change no file, by the names that the kernel's NFS 3 and 4 clients give them.
var harmless = []string{
	"ACCESS", "FSINFO", "FSSTAT", "FS_LOCATIONS", "GETACL", "GETATTR", "GETXATTR", "LISTXATTRS", "LOOKUP", "LOOKUPP", "LOOKUP_ROOT",
	"PATHCONF", "READ", "READDIR", "READDIRPLUS", "READLINK", "READ_PLUS", "SECINFO", "SECINFO_NO_NAME", "SERVER_CAPS", "STATFS",
	// These keep up a connection or a lease, or give up what a process that has ended had open.
	"NULL", "BIND_CONN_TO_SESSION", "CREATE_SESSION", "DESTROY_CLIENTID", "DESTROY_SESSION", "EXCHANGE_ID", "GET_LEASE_TIME",
	"RECLAIM_COMPLETE", "RENEW", "SEQUENCE", "SETCLIENTID", "SETCLIENTID_CONFIRM",
	"CLOSE", "DELEGRETURN", "FREE_STATEID", "LOCKU", "OPEN_DOWNGRADE", "RELEASE_LOCKOWNER", "TEST_STATEID",
}

// changesAmong takes a client's "tasks" file, each of whose lines ends in "PROGRAM PROCEDURE a:ACTION q:QUEUE".
// A line in another form counts as a change.
func changesAmong(tasks string) (changes []string) {
	for line := range strings.Lines(tasks) {
		head, _, complete := strings.Cut(line, " a:")
		fields := strings.Fields(head)
		if !complete || len(fields) < 2 {
			changes = append(changes, "a request of an unknown kind")
			continue
		}
		// Other programs, such as the lock manager, have clients of their own, which a force does not touch.
		program, procedure := fields[len(fields)-2], fields[len(fields)-1]
		if !slices.Contains(harmless, procedure) && !strings.HasPrefix(program, "lockd") && !strings.HasPrefix(program, "rpcbind") {
			changes = append(changes, "the request "+report.Quote(procedure))
		}
	}
	return changes
}
