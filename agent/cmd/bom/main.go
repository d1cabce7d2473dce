// Command bom prints a release's bill of materials as CycloneDX JSON. It lists the modules that Go has recorded in
// each program, and has no time or serial number, so the same programs give the same bytes.
//
//	bom VERSION PROGRAM...
package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

const library = "github.com/unstick/unstick"

type bill struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref     string `json:"bom-ref"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	PURL    string `json:"purl,omitempty"`
	Hashes  []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

type dependency struct {
	Ref       string   `json:"ref"`
	DependsOn []string `json:"dependsOn"`
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: bom VERSION PROGRAM...")
	}
	b, err := billOf(os.Args[1], os.Args[2:])
	if err == nil {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(b)
	}
	if err != nil {
		log.Fatalf("bom: %v", err)
	}
}

func billOf(version string, files []string) (bill, error) {
	b := bill{Format: "CycloneDX", SpecVersion: "1.5", Version: 1}
	b.Metadata.Component = module(library, version)
	b.Metadata.Component.Type = "application"
	release, modules := dependency{Ref: b.Metadata.Component.Ref}, map[string]component{}
	for _, file := range files {
		program, linked, err := inspect(file, version)
		if err != nil {
			return bill{}, err
		}
		uses := dependency{Ref: program.Ref}
		for _, m := range linked {
			modules[m.Ref], uses.DependsOn = m, append(uses.DependsOn, m.Ref)
		}
		release.DependsOn = append(release.DependsOn, program.Ref)
		b.Components, b.Dependencies = append(b.Components, program), append(b.Dependencies, uses)
	}
	for _, ref := range slices.Sorted(maps.Keys(modules)) {
		b.Components = append(b.Components, modules[ref])
	}
	b.Dependencies = append(b.Dependencies, release)
	return b, nil
}

// inspect returns a program, and the modules of others that are linked into it.
func inspect(file, version string) (program component, linked []component, err error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return component{}, nil, err
	}
	info, err := buildinfo.ReadFile(file)
	if err != nil {
		return component{}, nil, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	name := path.Base(info.Path) + "-" + settings["GOOS"] + "-" + settings["GOARCH"]
	program = component{
		Ref: name, Type: "application", Name: name, Version: version,
		Hashes: []hash{{Algorithm: "SHA-256", Content: fmt.Sprintf("%x", sha256.Sum256(content))}},
	}
	// Vulnerability databases know Go's own packages by this name.
	linked = []component{module("stdlib", strings.TrimPrefix(strings.Fields(info.GoVersion)[0], "go"))}
	for _, m := range info.Deps {
		if m.Path == library {
			continue // the agent takes it from this checkout
		}
		if m.Replace != nil {
			m = m.Replace
		}
		linked = append(linked, module(m.Path, m.Version))
	}
	return program, linked, nil
}

func module(name, version string) component {
	purl := "pkg:golang/" + name + "@" + strings.ReplaceAll(version, "+", "%2B")
	return component{Ref: purl, Type: "library", Name: name, Version: version, PURL: purl}
}
