// Package apicheck_test compares the exported API of mountutil with that of k8s.io/mount-utils,
// and that of every public package with the last release's.
package apicheck_test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

const (
	upstreamPath = "k8s.io/mount-utils"
	ourPath      = "github.com/unstick/unstick/mountutil"
)

func TestEveryUpstreamNameIsThereWithItsType(t *testing.T) {
	for _, platform := range []string{"linux/amd64", "windows/amd64", "darwin/arm64"} {
		goos, goarch, _ := strings.Cut(platform, "/")
		all := loadedFor(t, goos, goarch)
		ours, err := all.Import(ourPath)
		require.NoError(t, err)
		for _, version := range []string{"v0.30.0", "latest"} {
			t.Run(goos+" "+version, func(t *testing.T) {
				want, have := describe(upstreamAt(t, version, goos, all)), describe(ours)
				require.Contains(t, want, "Mounter.Unmount")
				for name, description := range want {
					assert.Equal(t, description, have[name], name)
				}
			})
		}
	}
}

// ownTypes are those whose behaviour differs from upstream's, so that they cannot be aliases.
var ownTypes = []string{"Mounter", "SafeFormatAndMount", "Option"}

func TestEveryOtherTypeIsUpstreamsOwn(t *testing.T) {
	all := loadedFor(t, "linux", "amd64")
	ours, err := all.Import(ourPath)
	require.NoError(t, err)
	upstream, err := all.Import(upstreamPath)
	require.NoError(t, err)
	for _, name := range upstream.Scope().Names() {
		if theirs, isType := upstream.Scope().Lookup(name).(*types.TypeName); isType && theirs.Exported() && !slices.Contains(ownTypes, name) {
			assert.True(t, types.Identical(theirs.Type(), ours.Scope().Lookup(name).Type()), name)
		}
	}
	pointer := func(pkg *types.Package) types.Type {
		return types.NewPointer(pkg.Scope().Lookup("SafeFormatAndMount").Type())
	}
	assert.True(t, types.ConvertibleTo(pointer(ours), pointer(upstream)), "the changelog promises this conversion")
}

// goCommand runs in the root module, so that mountutil is built with the oldest upstream that it supports.
func goCommand(t *testing.T, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = "../..", os.Stderr
	output, err := cmd.Output()
	require.NoError(t, err, "go %s: %s", args, output)
	return output
}

func loadedFor(t *testing.T, goos, goarch string) types.Importer {
	t.Helper()
	return loadedIn(t, ".", []string{"GOOS=" + goos, "GOARCH=" + goarch}, ourPath)
}

// loadedIn type-checks packages of the module in dir, which may be relative to the repository's root.
// It reads their source, since compiling would take a standard library for each platform.
func loadedIn(t *testing.T, dir string, env []string, paths ...string) types.Importer {
	t.Helper()
	if !filepath.IsAbs(dir) {
		dir = filepath.Join("../..", dir)
	}
	const mode = packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes
	roots, err := packages.Load(&packages.Config{Context: t.Context(), Mode: mode, Dir: dir, Env: append(os.Environ(), env...)}, paths...)
	require.NoError(t, err)
	all := loaded{}
	for pkg := range packages.Postorder(roots) {
		require.Empty(t, pkg.Errors)
		all[pkg.PkgPath] = pkg.Types
	}
	return all
}

// loaded holds packages by their import paths.
type loaded map[string]*types.Package

func (l loaded) Import(path string) (*types.Package, error) {
	if pkg, ok := l[path]; ok {
		return pkg, nil
	}
	return nil, fmt.Errorf("%s was not loaded", path)
}

// upstreamAt checks the source, since the newest release may need a newer Go than this one to build.
func upstreamAt(t *testing.T, version, goos string, imports types.Importer) *types.Package {
	t.Helper()
	var module struct{ Dir, Version string }
	listed := goCommand(t, "list", "-m", "-f", "{{.Version}}", upstreamPath+"@"+version)
	cmd := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", upstreamPath+"@"+strings.TrimSpace(string(listed)))
	cmd.Dir = t.TempDir()
	// A module for a newer Go is downloaded and then refused, so the directory counts and the exit code does not.
	downloaded, _ := cmd.Output()
	require.NoError(t, json.Unmarshal(downloaded, &module))
	require.NotEmpty(t, module.Dir, "%s", downloaded)
	t.Log("comparing with", module.Version)

	context := build.Default
	context.GOOS = goos
	found, err := context.ImportDir(module.Dir, 0)
	require.NoError(t, err)
	fset := token.NewFileSet()
	var files []*ast.File
	for _, name := range found.GoFiles {
		file, err := parser.ParseFile(fset, filepath.Join(module.Dir, name), nil, 0)
		require.NoError(t, err)
		files = append(files, file)
	}
	// An import that v0.30 lacks is an error here. If the API uses it, the comparison fails on an invalid type.
	config := types.Config{Importer: imports, IgnoreFuncBodies: true, Error: func(error) {}}
	pkg, _ := config.Check(upstreamPath, fset, files, nil)
	return pkg
}

// describe lists each exported name, method and field with its type.
func describe(pkg *types.Package) map[string]string {
	api := map[string]string{}
	for _, name := range pkg.Scope().Names() {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			api[name] = "const " + typeText(object.Type()) + " " + object.Val().ExactString()
		case *types.Func:
			api[name] = typeText(object.Type())
		case *types.Var:
			api[name] = "var " + typeText(object.Type())
		case *types.TypeName:
			api[name] = "type"
			describeMembers(api, name, types.Unalias(object.Type()))
		}
	}
	for name := range api {
		owner, member, isMember := strings.Cut(name, ".")
		if !token.IsExported(owner) || isMember && !token.IsExported(member) {
			delete(api, name)
		}
	}
	return api
}

func describeMembers(api map[string]string, name string, named types.Type) {
	for _, receiver := range []types.Type{named, types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			api[name+"."+method.Obj().Name()] = typeText(method.Type())
		}
	}
	if structure, ok := named.Underlying().(*types.Struct); ok {
		for field := range structure.Fields() {
			api[name+"."+field.Name()] = typeText(field.Type())
		}
	}
}

// typeText leaves out the names of parameters, and the package where it is upstream's or ours.
func typeText(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		text := "func"
		for _, tuple := range []*types.Tuple{signature.Params(), signature.Results()} {
			text += "("
			for variable := range tuple.Variables() {
				text += typeText(variable.Type()) + ","
			}
			text += ")"
		}
		if signature.Variadic() {
			text += " variadic"
		}
		return text
	}
	return strings.ReplaceAll(types.TypeString(t, func(pkg *types.Package) string {
		if pkg.Path() == upstreamPath || pkg.Path() == ourPath {
			return ""
		}
		return pkg.Path()
	}), "interface{}", "any")
}
