package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch"
)

var errUnpatched = errors.New("the tree is not fully patched")

type options struct {
	dryRun, check bool
	library       string
}

func patchTree(dir string, opts options, stdout, stderr io.Writer) error {
	library, err := findLibrary(opts.library)
	if err != nil {
		return err
	}
	tree, err := patch.Open(dir)
	if err != nil {
		return err
	}
	changes, err := patch.Plan(tree)
	if err != nil {
		return err
	}

	switch {
	case opts.dryRun:
		// Only the diff goes to standard output, so that it can be saved and applied.
		return errors.Join(show(stdout, diffs(changes)), show(stderr, fmt.Sprintf("Would change %s.\n", files(changes))))
	case opts.check && len(changes) > 0:
		if err := show(stdout, list(changes, "missing", "differs")); err != nil {
			return err
		}
		return fmt.Errorf("%w: %s to change", errUnpatched, files(changes))
	case opts.check:
		return show(stdout, "The tree is patched.\n")
	}

	if err := patch.Write(dir, changes); err != nil {
		return err
	}
	summary := "The tree is already patched; nothing changed.\n"
	if len(changes) > 0 {
		summary = list(changes, "added", "edited") + fmt.Sprintf("Patched %s.\n", files(changes))
	}
	return show(stdout, summary+nextSteps(dir, tree, library))
}

func show(w io.Writer, text string) error {
	if _, err := io.WriteString(w, text); err != nil {
		return fmt.Errorf("print the result: %w", err)
	}
	return nil
}

func files(changes []patch.Change) string {
	if len(changes) == 1 {
		return "1 file"
	}
	return fmt.Sprintf("%d files", len(changes))
}

// diffs returns text that git apply and patch -p1 accept.
func diffs(changes []patch.Change) string {
	var text strings.Builder
	for _, change := range changes {
		from := "a/" + change.Path
		if change.Old == nil {
			from = "/dev/null"
		}
		text.Write(diff.Diff(from, change.Old, "b/"+change.Path, change.New))
	}
	return text.String()
}

func list(changes []patch.Change, added, edited string) string {
	var text strings.Builder
	for _, change := range changes {
		verb := edited
		if change.Old == nil {
			verb = added
		}
		fmt.Fprintf(&text, "%-8s%s\n", verb, change.Path)
	}
	return text.String()
}

func nextSteps(dir string, tree fs.FS, library patch.Library) string {
	var text strings.Builder
	if patch.LacksStaging(tree) {
		text.WriteString("\nThis copy of the Go module has no staging directories. First point go.mod at their\n" +
			"releases, as \"A copy of the Go module\" in unstick's docs/kubelet.md shows.\n")
	}
	fmt.Fprintf(&text, "\nTo add the library to the tree, run:\n\n\tcd %s\n", patch.Quote(dir))
	for _, command := range patch.Commands(tree, library) {
		fmt.Fprintf(&text, "\t%s\n", command)
	}
	return text.String()
}
