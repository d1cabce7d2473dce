package cluster

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/unstick/unstick/test/node/guest"
)

const (
	// Export is the directory that the guest's NFS server shares, with all that is mounted under it.
	Export = "/srv/nfs"
	// NFSServer always answers.
	NFSServer = "127.0.0.1"
	// FlakyNFSServer is the same server, until CutOffFlakyNFS. A client that finds
	// one server behind two addresses keeps to the first, unless the NFS versions differ.
	FlakyNFSServer = "127.0.0.2"
	// SharedNFSServer is for one case, which cuts it off and brings it back. That uses NFS 3, whose client takes
	// each address for another server, and so gives it superblocks of its own.
	SharedNFSServer = "127.0.0.3"
	// UnsavedNFSServer is the same for another case.
	UnsavedNFSServer = "127.0.0.4"

	exporter      = "exportfs" //nolint:misspell // the program's name
	exportOptions = "rw,no_root_squash,no_subtree_check,crossmnt"
)

// StartNFS shares Export.
func StartNFS() error {
	err := errors.Join(
		os.MkdirAll(Export, 0o755),
		WriteFile("/etc/exports", Export+" 127.0.0.0/8("+exportOptions+")\n"),
	)
	if err != nil {
		return err
	}
	for _, command := range [][]string{
		{"systemctl", "start", "proc-fs-nfsd.mount", "rpcbind"},
		{exporter, "-a"},
		{"rpc.mountd"},
		{"rpc.nfsd", "--grace-time=10"},
	} {
		if err := guest.Run(command[0], command[1:]...); err != nil {
			return err
		}
	}
	return nil
}

var lastFSID atomic.Int32

// ExportNested shares a mount under Export whose file system has no UUID to be known by.
func ExportNested(dir string) error {
	return guest.Run(exporter, "-o", fmt.Sprintf("%s,fsid=%d", exportOptions, lastFSID.Add(1)), "127.0.0.0/8:"+dir)
}

// CutOffFlakyNFS is CutOff for FlakyNFSServer.
func CutOffFlakyNFS() error { return CutOff(FlakyNFSServer) }

// CutOff drops every packet for an address, as a server that lost power would.
func CutOff(address string) error { return dropRule("--append", address) }

// BringBack undoes CutOff.
func BringBack(address string) error { return dropRule("--delete", address) }

func dropRule(action, address string) error {
	return guest.Run("iptables", "--wait", action, "INPUT", "--destination", address, "--jump", "DROP")
}
