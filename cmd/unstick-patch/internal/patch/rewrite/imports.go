package rewrite

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/token"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var majorVersion = regexp.MustCompile(`^v[2-9]$`)

// packageName guesses a package's name from its path, as in k8s.io/klog/v2 and k8s.io/mount-utils.
func packageName(importPath string) string {
	if majorVersion.MatchString(path.Base(importPath)) {
		importPath = path.Dir(importPath)
	}
	name, _, _ := strings.Cut(path.Base(importPath), "-")
	return name
}

func importPath(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, "\"`") }

func importName(spec *ast.ImportSpec) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return packageName(importPath(spec))
}

// imported returns the path of the package that the file knows by name.
func (f *File) imported(name string) (string, bool) {
	for _, spec := range f.syntax.Imports {
		if importName(spec) == name {
			return importPath(spec), true
		}
	}
	return "", false
}

// dotImports reports whether the file imports callee's package with a dot, and may use callee. Such a use cannot be found
// without type checking.
func (f *File) dotImports(callee Callee) bool {
	return slices.ContainsFunc(f.syntax.Imports, func(spec *ast.ImportSpec) bool {
		name, fromThere := strings.CutPrefix(string(callee), importPath(spec)+".")
		return fromThere && importName(spec) == "." && bytes.Contains(f.source, []byte(name))
	})
}

// checkShadows fails if a splice names one of the packages in a function that has a variable of that name.
func (f *File) checkShadows(paths []string, s splice) error {
	for _, decl := range f.syntax.Decls {
		if s.from < decl.Pos() || s.from >= decl.End() {
			continue
		}
		for _, wanted := range paths {
			if name := packageName(wanted); strings.Contains(s.text, name+".") && declares(decl, name) {
				return fmt.Errorf("the name %s, needed for %s, is taken by a variable at %s:%d", name, wanted, f.Path, f.line(decl.Pos()))
			}
		}
	}
	return nil
}

// declares reports whether name appears under root by itself, and so is a variable. A package's name only appears next to
// a dot.
func declares(root ast.Node, name string) bool {
	bare := 0
	named := func(node ast.Node) bool { ident, ok := node.(*ast.Ident); return ok && ident.Name == name }
	for node := range ast.Preorder(root) {
		if named(node) {
			bare++
		} else if selector, ok := node.(*ast.SelectorExpr); ok && (named(selector.X) || named(selector.Sel)) {
			bare--
		}
	}
	return bare > 0
}

// qualifiers returns each x of an x.Name in the file.
func (f *File) qualifiers() map[string]bool {
	names := map[string]bool{}
	for node := range ast.Preorder(f.syntax) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if ident, ok := selector.X.(*ast.Ident); ok {
				names[ident.Name] = true
			}
		}
	}
	return names
}

// addImports imports those of the paths that the file now refers to.
func (f *File) addImports(paths []string) error {
	used := f.qualifiers()
	for _, wanted := range paths {
		name := packageName(wanted)
		have, ok := f.imported(name)
		if !used[name] || have == wanted {
			continue
		}
		if ok {
			return fmt.Errorf("the name %s, needed for %s, is taken by %s", name, wanted, have)
		}
		if err := f.apply(f.importSplice(wanted)); err != nil {
			return err
		}
	}
	return nil
}

// importSplice puts an import beside the one most like it. Formatting then sorts that group.
func (f *File) importSplice(wanted string) splice {
	var nearest ast.Spec
	best := -1
	for _, decl := range f.syntax.Decls {
		group, ok := decl.(*ast.GenDecl)
		if !ok || group.Tok != token.IMPORT || !group.Lparen.IsValid() {
			continue
		}
		for _, spec := range group.Specs {
			if spec, ok := spec.(*ast.ImportSpec); ok && spec.Doc == nil && sharedElements(importPath(spec), wanted) >= best {
				nearest, best = spec, sharedElements(importPath(spec), wanted)
			}
		}
	}
	if nearest == nil {
		end := f.syntax.Name.End()
		return splice{end, end, "\n\nimport " + strconv.Quote(wanted)}
	}
	return splice{nearest.Pos(), nearest.Pos(), strconv.Quote(wanted) + "\n"}
}

func sharedElements(a, b string) int {
	as, bs := strings.Split(a, "/"), strings.Split(b, "/")
	n := 0
	for n < len(as) && n < len(bs) && as[n] == bs[n] {
		n++
	}
	return n
}

// dropImportsNoLongerUsed touches only imports seen in use before, so a wrong guess at a name drops nothing.
func (f *File) dropImportsNoLongerUsed(usedBefore map[string]bool) error {
	used := f.qualifiers()
	var splices []splice
	for _, decl := range f.syntax.Decls {
		group, ok := decl.(*ast.GenDecl)
		if !ok || group.Tok != token.IMPORT {
			continue
		}
		for _, spec := range group.Specs {
			spec, ok := spec.(*ast.ImportSpec)
			if !ok || !usedBefore[importName(spec)] || used[importName(spec)] {
				continue
			}
			if !group.Lparen.IsValid() {
				splices = append(splices, splice{from: group.Pos(), to: group.End()})
				continue
			}
			end := spec.End()
			if spec.Comment != nil {
				end = spec.Comment.End()
			}
			// The line's end goes too, or a blank line would split the group.
			rest := f.source[f.offset(end):]
			if i := slices.Index(rest, '\n'); i >= 0 && strings.TrimSpace(string(rest[:i])) == "" {
				end += token.Pos(i + 1)
			}
			splices = append(splices, splice{from: spec.Pos(), to: end})
		}
	}
	return f.apply(splices...)
}
