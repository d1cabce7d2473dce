package rewrite

import (
	"go/ast"
	"iter"
)

// Uses yields each x.Name in the file, with the name of the function that it appears in, or "var" outside any function. It
// includes a function that is only passed as a value, since that is called somewhere.
func (f *File) Uses() iter.Seq2[string, Callee] {
	return func(yield func(string, Callee) bool) {
		for _, decl := range f.syntax.Decls {
			user := "var"
			if function, ok := decl.(*ast.FuncDecl); ok {
				user = funcName(function)
			}
			for node := range ast.Preorder(decl) {
				if name, ok := node.(*ast.SelectorExpr); ok && !yield(user, f.callee(&ast.CallExpr{Fun: name})) {
					return
				}
			}
		}
	}
}
