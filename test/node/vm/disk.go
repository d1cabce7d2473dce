package vm

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// makeDisk writes a sparse ext4 image that holds a copy of tree.
func makeDisk(ctx context.Context, tree, image, size string) error {
	return run(exec.CommandContext(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-d", tree, image, size))
}

// extractOut copies the image's out directory into dir, without mounting the image.
func extractOut(ctx context.Context, image, dir string) error {
	// A guest never unmounts, so the last files may be in the journal only.
	var exit *exec.ExitError
	err := run(exec.CommandContext(ctx, "e2fsck", "-p", "-E", "journal_only", image))
	if repaired := errors.As(err, &exit) && exit.ExitCode() == 1; err != nil && !repaired {
		return err
	}
	cmd := exec.CommandContext(ctx, "debugfs", "-R", "rdump /out .", image)
	cmd.Dir = dir
	return run(cmd)
}

// stage puts files, which maps a name in tree to its source, into tree.
func stage(ctx context.Context, tree string, files map[string]string) error {
	for name, source := range files {
		target := filepath.Join(tree, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if err := run(exec.CommandContext(ctx, "cp", "-RL", "--reflink=auto", "--", source, target)); err != nil {
			return err
		}
	}
	return os.MkdirAll(filepath.Join(tree, "out"), 0o755)
}
