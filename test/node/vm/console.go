package vm

import (
	"context"
	"errors"
	"os"
	"regexp"
	"time"
)

var kernelPanic = regexp.MustCompile(`Kernel panic - not syncing[^\r\n]*`)

// awaitPanic returns the kernel's last words once the console's file has them, or nil when ctx ends.
// QEMU runs on after a panic, so nothing else would end such a guest before its time is up.
func awaitPanic(ctx context.Context, console string) error {
	for {
		text, _ := os.ReadFile(console) // QEMU may not have made it yet
		if words := kernelPanic.Find(text); words != nil {
			return errors.New(string(words))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(5 * time.Second):
		}
	}
}
