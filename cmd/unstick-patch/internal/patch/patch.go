// Package patch wires the library into a Kubernetes source tree.
//
// Kubernetes' own files get small edits, which sites.go lists. The code that
// those lines call is in _overlay, and is added to the tree as new files.
package patch

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch/rewrite"
)

// A Change is one file's new content.
type Change struct {
	// Path is relative to the root of the tree, with forward slashes.
	Path string
	// Old is nil for a new file.
	Old, New []byte
}

// A SiteError is a place where the tree differs from what the patch was written for.
type SiteError struct {
	Site, Dir string
	Err       error
}

func (e SiteError) Error() string { return fmt.Sprintf("%s, %s: %v", e.Dir, e.Site, e.Err) }

func (e SiteError) Unwrap() error { return e.Err }

// MismatchError lists every site that does not fit.
type MismatchError []SiteError

func (e MismatchError) Error() string {
	var text strings.Builder
	text.WriteString("the patch is for Kubernetes 1.34 to 1.38 and does not fit this tree, so nothing was written:")
	for _, site := range e {
		text.WriteString("\n  " + site.Error())
	}
	return text.String()
}

// Plan returns the changes that the tree still needs, in the order of their paths. It writes nothing.
func Plan(tree fs.FS) ([]Change, error) {
	src := &sources{tree: tree, files: map[string]*rewrite.File{}}
	var mismatch MismatchError
	for _, site := range sites {
		if err := site.apply(src); err != nil {
			mismatch = append(mismatch, SiteError{site.name, site.dir, err})
		}
	}
	if err := rerouteRemainingCleanups(src); err != nil {
		mismatch = append(mismatch, SiteError{"mount point clean-up", volumeDir, err})
	}
	added, conflicts := overlayChanges(tree)
	if mismatch = append(mismatch, conflicts...); len(mismatch) > 0 {
		return nil, mismatch
	}
	changes := append(src.changes(), added...)
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, nil
}

func (s site) apply(src *sources) error {
	files, err := src.load(s.dir, "")
	if err != nil {
		return err
	}
	// A function may be declared once for each operating system, and only the one for Linux is patched.
	files = slices.DeleteFunc(files, func(f *rewrite.File) bool { return !builtOnLinux(f) })
	for _, edit := range s.edits {
		if err := edit.Apply(files, imports); err != nil {
			return err
		}
	}
	return nil
}

const volumeDir = "pkg/volume"

// rerouteRemainingCleanups sends the cleanup calls that no site names to the library too.
func rerouteRemainingCleanups(src *sources) error {
	return fs.WalkDir(src.tree, volumeDir, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if ignoredByGo(entry.Name()) {
			return fs.SkipDir
		}
		files, err := src.load(dir, "CleanupMount")
		if err != nil {
			return err
		}
		for _, edit := range []rewrite.RerouteAll{cleanup, cleanupWithForce} {
			if err := edit.Apply(files, imports); err != nil {
				return fmt.Errorf("%s: %w", dir, err)
			}
		}
		return nil
	})
}
