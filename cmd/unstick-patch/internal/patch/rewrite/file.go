// Package rewrite edits Go source. It finds what to change in the syntax tree
// and then splices text, so that comments and layout stay as they were.
//
// New code is given as a template, which is filled with the names that the source itself uses:
//
//	${recv}  the receiver of the function that is edited
//	${T}     its only parameter of type T
//	${x}     the value whose method is called, in the call that the edit looks for
//	${0}     that call's first argument, and so on
package rewrite

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"slices"
)

// File is a Go source file that is being edited in memory.
type File struct {
	// Path is relative to the root of the tree, with forward slashes.
	Path string

	original []byte
	source   []byte
	fset     *token.FileSet
	syntax   *ast.File
}

// Parse reads a file's content.
func Parse(path string, source []byte) (*File, error) {
	f := &File{Path: path, original: source}
	return f, f.parse(source)
}

// Original returns the content that was given to Parse.
func (f *File) Original() []byte { return f.original }

// Source returns the content with every edit so far.
func (f *File) Source() []byte { return f.source }

func (f *File) parse(source []byte) error {
	fset := token.NewFileSet()
	syntax, err := parser.ParseFile(fset, f.Path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return fmt.Errorf("not valid Go: %w", err)
	}
	f.source, f.fset, f.syntax = source, fset, syntax
	return nil
}

func (f *File) offset(pos token.Pos) int { return f.fset.PositionFor(pos, false).Offset }

func (f *File) line(pos token.Pos) int { return f.fset.PositionFor(pos, false).Line }

func (f *File) text(node ast.Node) string {
	return string(f.source[f.offset(node.Pos()):f.offset(node.End())])
}

// A splice replaces the text between two positions.
type splice struct {
	from, to token.Pos
	text     string
}

// apply makes splices that do not overlap, and parses the result.
func (f *File) apply(splices ...splice) error {
	slices.SortFunc(splices, func(a, b splice) int { return int(b.from - a.from) })
	source := slices.Clone(f.source)
	for _, s := range splices {
		source = slices.Replace(source, f.offset(s.from), f.offset(s.to), []byte(s.text)...)
	}
	return f.parse(source)
}

// edit makes the splices, brings the imports up to date and formats the file.
func (f *File) edit(imports []string, splices ...splice) error {
	for _, s := range splices {
		if err := f.checkShadows(imports, s); err != nil {
			return err
		}
	}
	usedBefore := f.qualifiers()
	if err := f.apply(splices...); err != nil {
		return err
	}
	if err := f.addImports(imports); err != nil {
		return err
	}
	if err := f.dropImportsNoLongerUsed(usedBefore); err != nil {
		return err
	}
	formatted, err := format.Source(f.source)
	if err != nil {
		return fmt.Errorf("format %s: %w", f.Path, err)
	}
	return f.parse(formatted)
}
