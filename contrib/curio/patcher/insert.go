package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"strings"
)

// Every insertion is an empty line and then its code between these two, which is all that undoing it needs to know.
const (
	beginMarker = "// Outrigger's patch begins."
	endMarker   = "// Outrigger's patch ends."
)

var insertedBlock = regexp.MustCompile(`(?m)(^\r?\n)?^[ \t]*` + regexp.QuoteMeta(beginMarker) + `(?s:.*?)` + regexp.QuoteMeta(endMarker) + `[ \t]*\r?\n`)

// source is a parsed Go file.
type source struct {
	path, text   string
	positions    *token.File
	declarations map[string]ast.Node
}

func parsePackage(curio *tree, folder string) (sources []source, _ error) {
	names, err := curio.list(folder)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !isGoSource(name) {
			continue
		}
		file := path.Join(folder, name)
		text, err := curio.read(file)
		if err != nil {
			return nil, err
		}
		positions := token.NewFileSet()
		syntax, err := parser.ParseFile(positions, file, text, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{file, text, positions.File(syntax.FileStart), declarations(syntax)})
	}
	return sources, nil
}

func isGoSource(name string) bool {
	return strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, ".")
}

// insert puts the code at its anchor, and returns the file that it has edited.
func insert(curio *tree, addition insertion) (file string, _ error) {
	sources, err := parsePackage(curio, addition.folder)
	if err != nil {
		return "", err
	}
	var holder source
	var places []place
	for _, candidate := range sources {
		if declaration := candidate.declarations[addition.anchor.declaration]; declaration != nil {
			if found := addition.anchor.find(declaration); len(found) > 0 {
				holder, places = candidate, append(places, found...)
			}
		}
	}
	switch {
	case len(places) == 0:
		return "", fmt.Errorf("an anchor is missing: %s has no %s", addition.folder, addition.anchor.description)
	case len(places) > 1:
		return "", fmt.Errorf("an anchor is ambiguous: %s has more than one %s", addition.folder, addition.anchor.description)
	}
	at := places[0]
	if missing := missingNames(holder.declarations[addition.anchor.declaration], at, addition.needs); len(missing) > 0 {
		return "", fmt.Errorf("an anchor has changed: in %s, the %s lacks the name %s",
			holder.path, addition.anchor.description, strings.Join(missing, ", "))
	}
	text, err := holder.withBlock(at, addition.code)
	if err != nil {
		return "", fmt.Errorf("an anchor has changed: in %s, the %s %w", holder.path, addition.anchor.description, err)
	}
	curio.write(holder.path, text)
	return holder.path, nil
}

// withBlock returns the file's text with the code on lines of its own, below the line on which the place begins.
func (s source) withBlock(at place, code string) (string, error) {
	after, before := s.positions.Offset(at.after), s.positions.Offset(at.before)
	between := s.text[after:before]
	lineEnd := strings.IndexByte(between, '\n')
	if lineEnd < 0 || strings.Contains(between[:lineEnd], "/*") {
		return "", errors.New("shares its line with other code, or with a /* comment")
	}
	newline := "\n"
	if strings.HasSuffix(between[:lineEnd], "\r") {
		newline = "\r\n"
	}
	nextLine := s.text[strings.LastIndexByte(s.text[:before], '\n')+1:]
	indent := nextLine[:len(nextLine)-len(strings.TrimLeft(nextLine, " \t"))]
	if s.text[before] == '}' {
		indent += "\t"
	}
	block := newline
	for line := range strings.SplitSeq(beginMarker+"\n"+code+"\n"+endMarker, "\n") {
		block += indent + line + newline
	}
	offset := after + lineEnd + 1
	return s.text[:offset] + block + s.text[offset:], nil
}
