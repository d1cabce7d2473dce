package patch

import (
	"bytes"
	"errors"
	"fmt"
	"go/build"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch/rewrite"
)

var kubernetesModule = regexp.MustCompile(`(?m)^module\s+"?k8s\.io/kubernetes"?\s*(//.*)?$`)

// Open checks that dir is the root of a Kubernetes source tree.
func Open(dir string) (fs.FS, error) {
	if dir == "" {
		return nil, errors.New("the directory's name is empty")
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, fmt.Errorf("open the Kubernetes tree: %w", err)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory: give the root of a Kubernetes source tree", dir)
	}
	tree := os.DirFS(dir)
	goMod, err := fs.ReadFile(tree, "go.mod")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("open the Kubernetes tree %s: %w", dir, err)
	}
	if !kubernetesModule.Match(goMod) {
		return nil, fmt.Errorf("%s is not the root of a Kubernetes source tree: it has no go.mod for k8s.io/kubernetes", dir)
	}
	return tree, nil
}

// sources parses a tree's files on demand, and holds their edits.
type sources struct {
	tree  fs.FS
	files map[string]*rewrite.File
}

// load returns the files in dir that are built into programs and contain word.
func (s *sources) load(dir, word string) (rewrite.Package, error) {
	entries, err := fs.ReadDir(s.tree, dir)
	if err != nil {
		return nil, err
	}
	var files rewrite.Package
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() || !isProgramSource(entry.Name()) {
			continue
		}
		if s.files[name] == nil {
			content, err := fs.ReadFile(s.tree, name)
			if err != nil {
				return nil, err
			}
			if isGenerated(content) || !bytes.Contains(content, []byte(word)) {
				continue
			}
			file, err := rewrite.Parse(name, content)
			if err != nil {
				return nil, err
			}
			s.files[name] = file
		}
		files = append(files, s.files[name])
	}
	return files, nil
}

func isProgramSource(name string) bool {
	return strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !ignoredByGo(name)
}

func builtOnLinux(f *rewrite.File) bool {
	linux := build.Context{GOOS: "linux", GOARCH: "amd64", Compiler: "gc", ReleaseTags: build.Default.ReleaseTags}
	linux.OpenFile = func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(f.Original())), nil }
	built, err := linux.MatchFile(path.Split(f.Path))
	// A file with an invalid build constraint is kept, and left for the compiler to report.
	return built || err != nil
}

func ignoredByGo(name string) bool { return name[0] == '.' || name[0] == '_' || name == "testdata" }

func (s *sources) changes() []Change {
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if file := s.files[name]; !bytes.Equal(file.Original(), file.Source()) {
			changes = append(changes, Change{Path: name, Old: file.Original(), New: file.Source()})
		}
	}
	return changes
}
