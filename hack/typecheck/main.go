// Command typecheck checks Go packages from source, for the GOOS and GOARCH in the environment.
//
// go vet would first compile every dependency, once for each platform and each
// version of Kubernetes. This takes seconds, because it compiles nothing and
// skips the function bodies of all but the main module and unstick.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// listed is what go list says of a package.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	Module          struct {
		Path, GoVersion string
		Main            bool
	}
}

type checker struct {
	fset     *token.FileSet
	packages map[string]*types.Package
	current  listed
}

func main() {
	if err := check(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "typecheck:", err)
		os.Exit(1)
	}
}

func check(patterns []string) error {
	list := exec.Command("go", append([]string{"list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,Module"}, patterns...)...)
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	c := checker{fset: token.NewFileSet(), packages: map[string]*types.Package{"unsafe": types.Unsafe}}
	// go list prints each package after those that it imports.
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		c.current = listed{}
		if err := decoder.Decode(&c.current); err != nil {
			return fmt.Errorf("read go list's output: %w", err)
		}
		if err := c.checkCurrent(); err != nil {
			return err
		}
	}
	fmt.Printf("%d packages type-check\n", len(c.packages))
	return nil
}

func (c *checker) checkCurrent() error {
	p := c.current
	if p.ImportPath == "unsafe" {
		return nil
	}
	var files []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(c.fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	var problems []error
	config := types.Config{
		Importer:         c,
		Sizes:            types.SizesFor("gc", build.Default.GOARCH),
		IgnoreFuncBodies: !p.Module.Main && !strings.HasSuffix(p.Module.Path, "/unstick"),
		Error:            func(err error) { problems = append(problems, err) },
	}
	if !config.IgnoreFuncBodies {
		config.GoVersion = "go" + p.Module.GoVersion
	}
	c.packages[p.ImportPath], _ = config.Check(p.ImportPath, c.fset, files, nil) // Error has had every error
	return errors.Join(problems...)
}

// Import implements types.Importer.
func (c *checker) Import(path string) (*types.Package, error) {
	if vendored, ok := c.current.ImportMap[path]; ok {
		path = vendored
	}
	if checked, ok := c.packages[path]; ok {
		return checked, nil
	}
	return nil, fmt.Errorf("go list left out %s", path)
}
