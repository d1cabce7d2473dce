package rewrite

import (
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// Calls changes nothing. It expects a function to make each of some calls.
type Calls struct {
	In      string
	Callees []Callee
}

// Apply implements Edit.
func (c Calls) Apply(p Package, _ []string) error {
	fn, err := p.function(c.In)
	if err != nil {
		return err
	}
	for _, callee := range c.Callees {
		if len(fn.calls(fn.decl, callee)) == 0 {
			return fn.changed("it does not call " + strings.TrimPrefix(string(callee), "."))
		}
	}
	return nil
}

// Declares changes nothing. It expects functions ("name") and methods and fields ("type.name") to have
// the given types, which are written without parameter names. Alternative names are separated by "|".
type Declares map[string]string

// Apply implements Edit.
func (d Declares) Apply(p Package, _ []string) error {
	for _, names := range slices.Sorted(maps.Keys(d)) {
		var have []string
		for name := range strings.SplitSeq(names, "|") {
			if typ, ok := p.typeOf(name); ok {
				have = append(have, typ)
			}
		}
		if len(have) == 0 {
			return fmt.Errorf("%s is missing", strings.ReplaceAll(names, "|", " or "))
		}
		if !slices.Contains(strings.Split(d[names], "|"), have[0]) {
			return fmt.Errorf("%s has changed: it is %s, expected %s", names, have[0], d[names])
		}
	}
	return nil
}

func (p Package) typeOf(name string) (string, bool) {
	if fn, err := p.function(name); err == nil {
		return typeString(fn.decl.Type), true
	}
	owner, member, _ := strings.Cut(name, ".")
	if _, members := p.members(owner); members != nil {
		return memberType(members, member)
	}
	return "", false
}

// members returns the fields of a struct or the methods of an interface.
func (p Package) members(name string) (*File, *ast.FieldList) {
	for _, f := range p {
		for _, decl := range f.syntax.Decls {
			group, ok := decl.(*ast.GenDecl)
			if !ok {
				continue
			}
			for _, spec := range group.Specs {
				spec, ok := spec.(*ast.TypeSpec)
				if !ok || spec.Name.Name != name {
					continue
				}
				switch typ := spec.Type.(type) {
				case *ast.StructType:
					return f, typ.Fields
				case *ast.InterfaceType:
					return f, typ.Methods
				}
			}
		}
	}
	return nil, nil
}

func memberType(members *ast.FieldList, name string) (string, bool) {
	for _, field := range members.List {
		if slices.ContainsFunc(field.Names, func(ident *ast.Ident) bool { return ident.Name == name }) {
			return typeString(field.Type), true
		}
	}
	return "", false
}

func typeString(expr ast.Expr) string {
	signature, ok := expr.(*ast.FuncType)
	if !ok {
		return types.ExprString(expr)
	}
	text := "func(" + strings.Join(fieldTypes(signature.Params), ", ") + ")"
	switch results := fieldTypes(signature.Results); len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	default:
		return text + " (" + strings.Join(results, ", ") + ")"
	}
}

func fieldTypes(fields *ast.FieldList) []string {
	if fields == nil {
		return nil
	}
	var list []string
	for _, field := range fields.List {
		for range max(len(field.Names), 1) {
			list = append(list, types.ExprString(field.Type))
		}
	}
	return list
}
