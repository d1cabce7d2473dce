package cluster

import (
	"errors"
	"net"
	"os"

	"github.com/unstick/unstick/test/node/guest"
)

const (
	// Share is the directory that the guest's Samba serves as SMBShare, to anybody.
	Share = "/srv/smb"
	// SMBShare is its name for a client.
	SMBShare = "//" + smbServer + "/share"

	smbServer = "127.0.0.1"
)

const sambaConfig = `[global]
map to guest = bad user
guest account = root
load printers = no
disable netbios = yes
[share]
path = ` + Share + `
guest ok = yes
read only = no
`

// StartSamba returns when the server listens.
func StartSamba() error {
	err := errors.Join(os.MkdirAll(Share, 0o755), WriteFile("/etc/samba/smb.conf", sambaConfig), guest.Run("systemctl", "start", "smbd"))
	if err != nil {
		return err
	}
	return Await("Samba", func() error {
		connection, err := net.Dial("tcp", smbServer+":445")
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// StopSamba ends the server and its connections.
func StopSamba() error { return guest.Run("systemctl", "stop", "smbd") }
