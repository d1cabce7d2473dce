// Package apicheck_test compares the exported API of mountutil with that of k8s.io/mount-utils,
// and that of every public package with the last release's.
package apicheck_test

import (
	"encoding/json"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	upstreamPath = "k8s.io/mount-utils"
	ourPath      = "github.com/unstick/unstick/mountutil"
)

func TestEveryUpstreamNameIsThereWithItsType(t *testing.T) {
	for _, platform := range []string{"linux/amd64", "windows/amd64", "darwin/arm64"} {
		goos, goarch, _ := strings.Cut(platform, "/")
		compiled := compiledPackages(t, goos, goarch)
		ours, err := compiled.Import(ourPath)
		require.NoError(t, err)
		for _, version := range []string{"v0.30.0", "latest"} {
			t.Run(goos+" "+version, func(t *testing.T) {
				want, have := describe(upstreamAt(t, version, goos, compiled)), describe(ours)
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
	compiled := compiledPackages(t, "linux", "amd64")
	ours, err := compiled.Import(ourPath)
	require.NoError(t, err)
	upstream, err := compiled.Import(upstreamPath)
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
func goCommand(t *testing.T, env []string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), env...), os.Stderr
	output, err := cmd.Output()
	require.NoError(t, err, "go %s: %s", args, output)
	return output
}

func compiledPackages(t *testing.T, goos, goarch string) types.Importer {
	t.Helper()
	return compiledIn(t, ".", []string{"GOOS=" + goos, "GOARCH=" + goarch}, ourPath)
}

// compiledIn compiles packages of the module in dir, which may be relative to the repository's root.
func compiledIn(t *testing.T, dir string, env []string, paths ...string) types.Importer {
	t.Helper()
	files := map[string]string{}
	listing := goCommand(t, env, append([]string{"-C", dir, "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)
	for line := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
}

// upstreamAt checks the source, since the newest release may need a newer Go than this one to build.
func upstreamAt(t *testing.T, version, goos string, imports types.Importer) *types.Package {
	t.Helper()
	var module struct{ Dir, Version string }
	listed := goCommand(t, nil, "list", "-m", "-f", "{{.Version}}", upstreamPath+"@"+version)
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
