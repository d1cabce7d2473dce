package guest

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const clockSource = "/sys/devices/system/clocksource/clocksource0/current_clocksource"

// ensureTrueClock guards the time limits. If the host is busy while the kernel
// calibrates the TSC, the guest's time can run many times too fast. The HPET is
// always right, but slow to emulate, so it is only the fallback.
func ensureTrueClock() error {
	for {
		source, err := os.ReadFile(clockSource)
		if err != nil {
			return err
		}
		// The kernel leaves this one when it has calibrated a second time.
		if string(source) != "tsc-early\n" {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	messages := make([]byte, 1<<20)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, messages)
	if err != nil {
		return fmt.Errorf("read the kernel's log: %w", err)
	}
	// It says this only if the two calibrations agree within 1%.
	if bytes.Contains(messages[:n], []byte("Refined TSC clocksource calibration")) {
		return nil
	}
	return os.WriteFile(clockSource, []byte("hpet"), 0)
}
