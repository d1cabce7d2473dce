package rewrite

import (
	"go/ast"
	"iter"
)

// Uses yields each name in the file that is selected from a package or a value, with the function that has it.
// A function that is only passed on counts, since it is called somewhere. Outside any function, the user is "var".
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
