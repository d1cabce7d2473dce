package rewrite

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// Insert adds a statement to a function: at its start, unless Before or InClosureWith says otherwise.
type Insert struct {
	// In names the function, as "name" or "type.name".
	In string
	// Before puts the new statement before the function's top-level statement that makes this call.
	Before Callee
	// InClosureWith puts it at the start of the function literal that makes this call.
	InClosureWith Callee
	// Code is a template for the statement. If the function already has the first call in it, the edit counts as done.
	Code string
	// Skips is for new code that returns early. It lists the calls that the rest of the function may make, apart from
	// logging and formatting. Any other call there is an error, so that a step which Kubernetes adds later is not silently
	// skipped.
	Skips []Callee
}

// Apply implements Edit.
func (in Insert) Apply(p Package, imports []string) error {
	fn, err := p.function(in.In)
	if err != nil {
		return err
	}
	marker, _, _ := strings.Cut(in.Code, "(")
	if fn.countCallsWritten(marker[strings.LastIndexAny(marker, " \n")+1:]) > 0 {
		return nil
	}
	at, anchor, err := in.position(fn)
	if err != nil {
		return err
	}
	if err := in.checkSkipped(fn, at); err != nil {
		return err
	}
	code, err := fn.expand(in.Code, anchor)
	if err != nil {
		return err
	}
	return fn.edit(imports, splice{at, at, "\n" + code + ";"})
}

// position returns where the new statement goes, and the call that it was found by. That is always the end of a line, so
// that no comment is parted from its code.
func (in Insert) position(fn function) (token.Pos, *ast.CallExpr, error) {
	body := fn.decl.Body
	if in.Before == "" && in.InClosureWith == "" {
		return fn.endOfLine(body.Lbrace + 1), nil, nil
	}
	call, err := fn.onlyCall(in.Before + in.InClosureWith)
	if err != nil {
		return 0, nil, err
	}
	if in.InClosureWith != "" {
		for node := range ast.Preorder(body) {
			if closure, ok := node.(*ast.FuncLit); ok && contains(closure, call) {
				return fn.endOfLine(closure.Body.Lbrace + 1), call, nil
			}
		}
		return 0, nil, fn.changed(fn.text(call.Fun) + " is not called in a function literal")
	}
	after := body.Lbrace + 1
	for _, statement := range body.List {
		if contains(statement, call) {
			break
		}
		after = statement.End()
	}
	return fn.endOfLine(after), call, nil
}

func contains(outer, inner ast.Node) bool {
	return outer.Pos() <= inner.Pos() && inner.End() <= outer.End()
}

// endOfLine steps over a comment that follows pos on its line.
func (f *File) endOfLine(pos token.Pos) token.Pos {
	for _, group := range f.syntax.Comments {
		comment := group.List[0]
		if comment.Pos() >= pos && strings.Trim(string(f.source[f.offset(pos):f.offset(comment.Pos())]), " \t") == "" {
			return comment.End()
		}
	}
	return pos
}

func (in Insert) checkSkipped(fn function, from token.Pos) error {
	if in.Skips == nil {
		return nil
	}
	for node := range ast.Preorder(fn.decl.Body) {
		call, ok := node.(*ast.CallExpr)
		if ok && call.Pos() > from && !harmless(call) && !slices.Contains(in.Skips, fn.callee(call)) {
			return fn.changed("the patch would skip its call to " + fn.text(call.Fun))
		}
	}
	return nil
}

// harmless reports whether a call only logs, formats, converts or is built in.
func harmless(call *ast.CallExpr) bool {
	root, _, _ := strings.Cut(types.ExprString(call.Fun), ".")
	return slices.Contains([]string{"klog", "logger", "fmt", "errors"}, root) || types.Universe.Lookup(root) != nil
}

// AddField adds a field to the end of a struct.
type AddField struct{ To, Name, Type string }

// Apply implements Edit.
func (a AddField) Apply(p Package, imports []string) error {
	f, members := p.members(a.To)
	if members == nil {
		return fmt.Errorf("type %s is missing", a.To)
	}
	if have, ok := memberType(members, a.Name); ok {
		if have != a.Type {
			return fmt.Errorf("%s has changed (%s): it has a field %s of its own", a.To, f.Path, a.Name)
		}
		return nil
	}
	return f.edit(imports, splice{members.Closing, members.Closing, "\n" + a.Name + " " + a.Type + "\n"})
}
