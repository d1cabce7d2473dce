package vm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANodeBootsWhatWasAskedForOrNothing(t *testing.T) {
	for _, c := range []struct {
		name, chosen    string
		selinux         bool
		kernel, refusal string
	}{
		{name: "the guest's own kernel", kernel: "6.1"},
		{name: "a chosen kernel", chosen: "6.12", kernel: "6.12"},
		{name: "a kernel that no node has", chosen: "5.10", refusal: "choose from 6.1, 6.12"},
		{name: "SELinux", selinux: true, kernel: "6.12"},
		{name: "SELinux with its own kernel", chosen: "6.12", selinux: true, kernel: "6.12"},
		{name: "SELinux with another kernel", chosen: "6.1", selinux: true, refusal: "with SELinux has Linux 6.12"},
	} {
		t.Run(c.name, func(t *testing.T) {
			release, err := NodeRelease(c.chosen, "6.1", c.selinux)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.kernel, release.Kernel)
			require.Equal(t, c.selinux, release.selinux)
		})
	}
}
