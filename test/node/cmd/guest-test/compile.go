package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/unstick/unstick/test/node/suite"
)

// list returns the directory of each matching package that has tests, relative to the repository.
func list(ctx context.Context, patterns []string) ([]string, error) {
	const format = `{{if or .TestGoFiles .XTestGoFiles}}{{slice .ImportPath (len .Module.Path)}}{{end}}`
	var packages []string
	for _, pattern := range patterns {
		module := "."
		if rest, ok := strings.CutPrefix(pattern, "./test/"); ok {
			module, pattern = "test", "./"+rest
		}
		out, err := goCommand(ctx, "list", "-C", module, "-f", format, pattern).Output()
		if err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		for dir := range strings.FieldsSeq(string(out)) {
			packages = append(packages, filepath.Join(module, dir))
		}
	}
	if len(packages) == 0 {
		return nil, errors.New("none of these packages has tests")
	}
	return packages, nil
}

// compile builds static test binaries under dir, and returns the files that the guest needs.
func compile(ctx context.Context, packages []string, dir string) (map[string]string, error) {
	log.Printf("compiling the tests of %d packages", len(packages))
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, pkg := range packages {
		name := suite.Binary(pkg)
		files[name] = filepath.Join(dir, name)
		if err := goCommand(ctx, "test", "-C", pkg, "-c", "-o", files[name]).Run(); err != nil {
			return nil, fmt.Errorf("compile the tests of %s: %w", pkg, err)
		}
		testdata := filepath.Join(pkg, "testdata")
		if _, err := os.Stat(testdata); err == nil {
			files[filepath.Join(filepath.Dir(name), "testdata")] = testdata
		}
	}
	return files, nil
}

func goCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	cmd.Stderr = os.Stderr
	return cmd
}
