package rewrite

import (
	"fmt"
	"go/ast"
	"go/types"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Package is the files of one directory.
type Package []*File

// A Callee names what a call calls, whatever the variables and import names
// are: "import/path.Func", ".Method" or ".field.Method" on any value, or "func"
// in the same package.
type Callee string

func (f *File) callee(call *ast.CallExpr) Callee {
	fun := call.Fun
	if generic, ok := fun.(*ast.IndexExpr); ok {
		fun = generic.X
	}
	return f.resolve(fun)
}

func (f *File) resolve(fun ast.Expr) Callee {
	switch fun := fun.(type) {
	case *ast.Ident:
		return Callee(fun.Name)
	case *ast.SelectorExpr:
		if ident, ok := fun.X.(*ast.Ident); ok {
			if path, ok := f.imported(ident.Name); ok {
				return Callee(path + "." + fun.Sel.Name)
			}
		}
		return Callee("." + fun.Sel.Name)
	}
	return ""
}

func (f *File) matches(call *ast.CallExpr, callee Callee) bool {
	if strings.HasPrefix(string(callee), ".") && strings.Count(string(callee), ".") > 1 {
		return strings.HasSuffix(types.ExprString(call.Fun), string(callee))
	}
	return f.callee(call) == callee
}

// calls returns the calls to callee under root, in the order of the source.
func (f *File) calls(root ast.Node, callee Callee) []*ast.CallExpr {
	var found []*ast.CallExpr
	for node := range ast.Preorder(root) {
		if call, ok := node.(*ast.CallExpr); ok && f.matches(call, callee) {
			found = append(found, call)
		}
	}
	return found
}

// function is a declaration and the file that holds it.
type function struct {
	*File
	decl *ast.FuncDecl
}

// funcName is "name" for a function and "type.name" for a method.
func funcName(decl *ast.FuncDecl) string {
	if decl.Recv == nil || len(decl.Recv.List) == 0 {
		return decl.Name.Name
	}
	return strings.TrimPrefix(types.ExprString(decl.Recv.List[0].Type), "*") + "." + decl.Name.Name
}

func (p Package) function(name string) (function, error) {
	var found []function
	for _, f := range p {
		for _, decl := range f.syntax.Decls {
			if decl, ok := decl.(*ast.FuncDecl); ok && decl.Body != nil && funcName(decl) == name {
				found = append(found, function{f, decl})
			}
		}
	}
	switch len(found) {
	case 0:
		return function{}, fmt.Errorf("%s is missing", name)
	case 1:
		return found[0], nil
	}
	return function{}, fmt.Errorf("%s is declared in both %s and %s", name, found[0].Path, found[1].Path)
}

func (fn function) changed(why string) error {
	return fmt.Errorf("%s has changed (%s:%d): %s", funcName(fn.decl), fn.Path, fn.line(fn.decl.Pos()), why)
}

func (fn function) onlyCall(callee Callee) (*ast.CallExpr, error) {
	calls := fn.calls(fn.decl, callee)
	if len(calls) != 1 {
		return nil, fn.changed(wrongCount(len(calls), 1, callee))
	}
	return calls[0], nil
}

func wrongCount(have, want int, callee Callee) string {
	return fmt.Sprintf("calls to %s: found %d, expected %d", strings.TrimPrefix(string(callee), "."), have, want)
}

// expand fills a template's placeholders, which the package comment lists. call may be nil.
func (fn function) expand(template string, call *ast.CallExpr) (string, error) {
	var err error
	text := os.Expand(template, func(key string) string {
		node := fn.placeholder(key, call)
		if node == nil || fn.text(node) == "_" {
			err = fn.changed("nothing stands for ${" + key + "} in " + strconv.Quote(template))
			return ""
		}
		return fn.text(node)
	})
	return text, err
}

func (fn function) placeholder(key string, call *ast.CallExpr) ast.Node {
	if index, err := strconv.Atoi(key); err == nil {
		if call != nil && index < len(call.Args) {
			return call.Args[index]
		}
		return nil
	}
	var names []*ast.Ident
	switch {
	case key == "x" && call != nil:
		if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
			return selector.X
		}
	case key == "recv" && fn.decl.Recv != nil:
		names = fn.decl.Recv.List[0].Names
	default:
		for _, param := range fn.decl.Type.Params.List {
			if types.ExprString(param.Type) == key {
				names = slices.Concat(names, param.Names)
			}
		}
	}
	if len(names) != 1 {
		return nil
	}
	return names[0]
}
