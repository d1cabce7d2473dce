package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// resolveVariable has the program print the addresses of a name, and do nothing else.
const resolveVariable = "UNSTICK_AGENT_RESOLVE"

// dialAsThePodDoes dials an address, and has its name looked up by a process that has the container's root. The worker
// has the pod's network and the host's files, and the host's resolv.conf may name a server on the host's own loopback.
func dialAsThePodDoes(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addresses := []string{host}
	if _, notAnAddress := netip.ParseAddr(host); notAnAddress != nil {
		lookup := exec.CommandContext(ctx, "/proc/self/exe")
		lookup.Env = append(os.Environ(), resolveVariable+"="+host)
		lookup.Dir, lookup.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: dirfd.ProcPath(containerRootFD)}
		output, err := lookup.CombinedOutput()
		if addresses = strings.Fields(string(output)); err != nil {
			return nil, fmt.Errorf("%s (%w)", strings.Join(addresses, " "), err)
		}
	}
	dialer := net.Dialer{Timeout: 10 * time.Second}
	for _, one := range addresses {
		conn, failure := dialer.DialContext(ctx, network, net.JoinHostPort(one, port))
		if failure == nil {
			return conn, nil
		}
		err = errors.Join(err, failure)
	}
	return nil, err
}

func printAddresses(host string) (exitCode int) {
	addresses, err := net.LookupHost(host)
	if err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Println(strings.Join(addresses, " "))
	return 0
}
