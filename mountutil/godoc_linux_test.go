package mountutil_test

import (
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/token"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/mountutil"
)

// go doc does not follow an alias, so it shows nothing of a type that an internal package declares.
func TestGoDocShowsEveryMethodAndField(t *testing.T) {
	documented := documentedMembers(t)
	for name, typ := range map[string]reflect.Type{
		"Mounter":   reflect.TypeFor[mountutil.Mounter](),
		"BusyError": reflect.TypeFor[mountutil.BusyError](),
		"Holder":    reflect.TypeFor[mountutil.Holder](),
		"Event":     reflect.TypeFor[mountutil.Event](),
		"Spec":      reflect.TypeFor[mountutil.Spec](),
		"Usage":     reflect.TypeFor[mountutil.Usage](),
	} {
		for i := range reflect.PointerTo(typ).NumMethod() {
			assert.Contains(t, documented, name+"."+reflect.PointerTo(typ).Method(i).Name)
		}
		for _, field := range reflect.VisibleFields(typ) {
			if field.IsExported() {
				assert.Contains(t, documented, name+"."+field.Name)
			}
		}
	}
}

// documentedMembers lists the methods and fields that have a comment in the package's own source.
func documentedMembers(t *testing.T) (members []string) {
	found, err := build.ImportDir(".", 0)
	if err != nil {
		t.Skip("needs the package's source")
	}
	fset := token.NewFileSet()
	var files []*ast.File
	for _, name := range found.GoFiles {
		file, err := parser.ParseFile(fset, name, nil, parser.ParseComments)
		require.NoError(t, err)
		files = append(files, file)
	}
	pkg, err := doc.NewFromFiles(fset, files, "mountutil")
	require.NoError(t, err)
	for _, typ := range pkg.Types {
		for _, method := range slices.DeleteFunc(typ.Methods, func(m *doc.Func) bool { return m.Doc == "" }) {
			members = append(members, typ.Name+"."+method.Name)
		}
		ast.Inspect(typ.Decl, func(node ast.Node) bool {
			if field, ok := node.(*ast.Field); ok && field.Doc != nil {
				for _, name := range field.Names {
					members = append(members, typ.Name+"."+name.Name)
				}
			}
			return true
		})
	}
	return members
}
