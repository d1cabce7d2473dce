package rewrite

import (
	"fmt"
	"go/ast"
	"go/types"
	"strconv"
	"strings"
)

// An Edit changes a package, or finds that it has been changed already. Its
// error says how the source differs from what the edit was written for.
type Edit interface {
	// Apply may add any of imports that the new code refers to.
	Apply(p Package, imports []string) error
}

// Reroute changes what some calls in one function call.
type Reroute struct {
	// In names the function, as "name" or "type.name", and From the calls to change.
	In   string
	From Callee
	// Calls is how many there must be. Zero means one.
	Calls int
	// Args is how many arguments each must have.
	Args int
	// To is a template for the new callee, which gets the same arguments, or for the whole call.
	To string
	// Optional says that some versions lack the function, or its calls.
	Optional bool
}

// Apply implements Edit.
func (r Reroute) Apply(p Package, imports []string) error {
	fn, err := p.function(r.In)
	if r.Optional && (fn.decl == nil || len(fn.calls(fn.decl, r.From)) == 0) {
		return nil
	}
	if err != nil {
		return err
	}
	want := max(r.Calls, 1)
	target, _, wholeCall := strings.Cut(r.To, "(")
	calls := fn.calls(fn.decl, r.From)
	if len(calls) == 0 && fn.countCallsWritten(target) == want {
		return nil
	}
	if len(calls)+fn.countCallsWritten(target) != want {
		return fn.changed(wrongCount(len(calls), want-fn.countCallsWritten(target), r.From))
	}
	var splices []splice
	for _, call := range calls {
		if len(call.Args) != r.Args {
			return fn.changed(fn.text(call.Fun) + " takes " + strconv.Itoa(len(call.Args)) + " arguments, expected " + strconv.Itoa(r.Args))
		}
		text, err := fn.expand(r.To, call)
		if err != nil {
			return err
		}
		end := call.Fun.End()
		if wholeCall {
			end = call.End()
		}
		splices = append(splices, splice{call.Pos(), end, text})
	}
	return fn.edit(imports, splices...)
}

// countCallsWritten counts the calls that look like the result of a callee's template, and so were written by an earlier
// run.
func (fn function) countCallsWritten(template string) int {
	_, method, onValue := strings.Cut(template, "}")
	n := 0
	for node := range ast.Preorder(fn.decl) {
		if call, ok := node.(*ast.CallExpr); ok {
			if text := types.ExprString(call.Fun); text == template || onValue && strings.HasSuffix(text, method) {
				n++
			}
		}
	}
	return n
}

// RerouteAll replaces each use that a package makes of an imported function, called or taken as a value.
type RerouteAll struct {
	From Callee
	To   string
}

// Apply implements Edit.
func (r RerouteAll) Apply(p Package, imports []string) error {
	for _, f := range p {
		var splices []splice
		for node := range ast.Preorder(f.syntax) {
			if use, ok := node.(ast.Expr); ok && f.resolve(use) == r.From {
				splices = append(splices, splice{use.Pos(), use.End(), r.To})
			}
		}
		if f.dotImports(r.From) {
			return fmt.Errorf("%s imports %s with a dot: give that import a name", f.Path, r.From)
		}
		if len(splices) == 0 {
			continue
		}
		if err := f.edit(imports, splices...); err != nil {
			return err
		}
	}
	return nil
}
