package cluster

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/unstick/unstick/test/node/guest"
)

const (
	// Portal always answers.
	Portal = "127.0.0.1:3260"
	// FlakyPortal is the same target daemon, until CutOffFlakyPortal.
	FlakyPortal = flakyPortalAddress + ":3260"

	flakyPortalAddress = "127.0.0.3"
)

// A lost session fails its disk's I/O after 5 s, as under multipath, and not after two minutes.
const initiatorConfig = "node.session.timeo.replacement_timeout = 5\n"

// Only a guest with an iSCSI case pays for it.
var startISCSI = sync.OnceValue(func() error {
	err := errors.Join(
		WriteFile("/etc/iscsi/iscsid.conf", initiatorConfig),
		WriteFile("/etc/iscsi/initiatorname.iscsi", "InitiatorName=iqn.2001-04.com.example:node\n"),
		WriteFile("/run/lock/iscsi/lock", ""),
		guest.Run("modprobe", "--all", "iscsi_tcp", "sd_mod", "xfs"),
	)
	if err != nil {
		return err
	}
	target, err := unit{name: "tgtd"}.start("tgtd", "--foreground")
	if err := errors.Join(err, guest.Run("systemctl", "start", "iscsid")); err != nil {
		return err
	}
	return target.await(func() error { return guest.Run("tgtadm", "--mode=target", "--op=show") })
})

var lastTarget atomic.Int32

// ServeDisk makes image LUN 1 of a new iSCSI target.
func ServeDisk(iqn, image string) error {
	if err := startISCSI(); err != nil {
		return err
	}
	id := "--tid=" + strconv.Itoa(int(lastTarget.Add(1)))
	return errors.Join(
		guest.Run("tgtadm", id, "--mode=target", "--op=new", "--targetname="+iqn),
		guest.Run("tgtadm", id, "--mode=logicalunit", "--op=new", "--lun=1", "--backing-store="+image),
		guest.Run("tgtadm", id, "--mode=target", "--op=bind", "--initiator-address=ALL"),
	)
}

// CutOffFlakyPortal drops every packet for FlakyPortal.
func CutOffFlakyPortal() error { return CutOff(flakyPortalAddress) }
