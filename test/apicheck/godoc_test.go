package apicheck_test

import (
	"go/ast"
	"go/build"
	"go/doc"
	"go/doc/comment"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var publicPackages = []string{"emptydir", "mountutil", "reconstruct", "reconstruct/codes", "subpath", "volumepathhandler"}

// fullyCommented holds the types of which every field and method must also have a comment of its own.
var fullyCommented = []string{
	"mountutil.Mounter", "mountutil.BusyError", "mountutil.Holder", "mountutil.Event", "mountutil.Spec", "mountutil.Usage",
}

// go doc does not follow an alias, so it shows nothing of a type that an internal package declares. The comment on
// such an alias therefore has a code block with the type's declaration, and with the signatures of its methods.
func TestGoDocShowsEveryMethodAndField(t *testing.T) {
	var paths, checked []string
	for _, dir := range publicPackages {
		paths = append(paths, module+"/"+dir)
	}
	all := loadedIn(t, ".", []string{"GOOS=linux"}, paths...)
	for _, dir := range publicPackages {
		pkg, err := all.Import(module + "/" + dir)
		require.NoError(t, err)
		for _, documented := range documentedTypes(t, dir) {
			name, typ := dir+"."+documented.Name, pkg.Scope().Lookup(documented.Name).Type()
			if !isDeclaredInternally(typ) && !slices.Contains(fullyCommented, name) {
				continue
			}
			checked = append(checked, name)
			shown, uncommented := shownMembers(declarationsShownFor(t, documented, typ))
			assert.Equal(t, actualMembers(typ), shown, "go doc %s", name)
			if slices.Contains(fullyCommented, name) {
				assert.Empty(t, uncommented, "these members of %s have no comment", name)
			}
		}
	}
	assert.Subset(t, checked, fullyCommented)
}

func documentedTypes(t *testing.T, dir string) []*doc.Type {
	context := build.Default
	context.GOOS = "linux"
	found, err := context.ImportDir(filepath.Join("../..", dir), 0)
	require.NoError(t, err)
	fset := token.NewFileSet()
	var files []*ast.File
	for _, name := range found.GoFiles {
		file, err := parser.ParseFile(fset, filepath.Join(found.Dir, name), nil, parser.ParseComments)
		require.NoError(t, err)
		files = append(files, file)
	}
	pkg, err := doc.NewFromFiles(fset, files, dir, doc.PreserveAST)
	require.NoError(t, err)
	return pkg.Types
}

func isDeclaredInternally(typ types.Type) bool {
	named, isNamed := types.Unalias(typ).(*types.Named)
	return isNamed && named.Obj().Pkg() != nil && strings.HasPrefix(named.Obj().Pkg().Path(), module+"/internal/")
}

// declarationsShownFor returns the declarations that go doc prints for a type and its methods.
func declarationsShownFor(t *testing.T, documented *doc.Type, typ types.Type) []ast.Decl {
	if !isDeclaredInternally(typ) {
		declarations := []ast.Decl{documented.Decl}
		for _, method := range documented.Methods {
			declarations = append(declarations, method.Decl)
		}
		return declarations
	}
	for _, block := range new(comment.Parser).Parse(documented.Doc).Content {
		if code, isCode := block.(*comment.Code); isCode && strings.HasPrefix(code.Text, "type "+documented.Name+" ") {
			file, err := parser.ParseFile(token.NewFileSet(), documented.Name, "package p\n"+code.Text, parser.ParseComments)
			require.NoError(t, err)
			return file.Decls
		}
	}
	return nil
}

// shownMembers returns the type and the tag of each exported field and method in the declarations, by its name.
func shownMembers(declarations []ast.Decl) (members map[string]string, uncommented []string) {
	members = map[string]string{}
	add := func(name *ast.Ident, text string, comment *ast.CommentGroup) {
		if !name.IsExported() {
			return
		}
		if members[name.Name] = withoutPackages(text); comment == nil {
			uncommented = append(uncommented, name.Name)
		}
	}
	for _, declaration := range declarations {
		ast.Inspect(declaration, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				add(node.Name, expressionText(node.Type), node.Doc)
			case *ast.Field:
				tag := ""
				if node.Tag != nil {
					tag = strings.Trim(node.Tag.Value, "`")
				}
				for _, name := range node.Names {
					add(name, expressionText(node.Type)+tag, node.Doc)
				}
			default:
				return true
			}
			return false
		})
	}
	return members, uncommented
}

// actualMembers returns what shownMembers should, from the compiler's view of the type.
func actualMembers(typ types.Type) map[string]string {
	members := map[string]string{}
	for _, receiver := range []types.Type{typ, types.NewPointer(typ)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				members[method.Obj().Name()] = withoutPackages(typeText(method.Type()))
			}
		}
	}
	if structure, isStruct := typ.Underlying().(*types.Struct); isStruct {
		for i := range structure.NumFields() {
			if field := structure.Field(i); field.Exported() {
				members[field.Name()] = withoutPackages(typeText(field.Type()) + structure.Tag(i))
			}
		}
	}
	return members
}

// expressionText writes a type from source code in the form that typeText gives.
func expressionText(expression ast.Expr) string {
	signature, isFunc := expression.(*ast.FuncType)
	if !isFunc {
		return types.ExprString(expression)
	}
	text := "func"
	for _, list := range []*ast.FieldList{signature.Params, signature.Results} {
		text += "("
		if list != nil {
			for _, field := range list.List {
				text += strings.Repeat(expressionText(field.Type)+",", max(len(field.Names), 1))
			}
		}
		text += ")"
	}
	if strings.Contains(text, "...") {
		text = strings.Replace(text, "...", "[]", 1) + " variadic"
	}
	return text
}

var packageQualifier = regexp.MustCompile(`\w[\w./-]*\.`)

func withoutPackages(text string) string { return packageQualifier.ReplaceAllString(text, "") }
