package main

import (
	_ "embed"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
)

// undo removes this patch or the earlier one, and keeps every other change.
func undo(curio *tree) (wasPatched bool, err error) {
	switch {
	case curio.has(manifest):
		err = undoByManifest(curio)
	case curio.has(earlierFiles[0]):
		err = undoEarlier(curio)
	default:
		return false, nil
	}
	if err != nil {
		return true, err
	}
	return true, editGoMod(curio, "-droprequire=outrigger", "-dropreplace=outrigger")
}

func undoByManifest(curio *tree) error {
	entries, err := curio.read(manifest)
	if err != nil {
		return err
	}
	for line := range strings.Lines(strings.TrimPrefix(entries, byteOrderMark)) {
		line = strings.TrimSpace(line)
		if file, isAdded := strings.CutPrefix(line, addedPrefix); isAdded && filepath.IsLocal(file) {
			curio.remove(file)
		} else if file, isEdited := strings.CutPrefix(line, editedPrefix); isEdited && filepath.IsLocal(file) {
			if err := removeInsertions(curio, file); err != nil {
				return err
			}
		} else if line != "" {
			return fmt.Errorf("%s is damaged: it has the line %q", manifest, line)
		}
	}
	curio.remove(manifest)
	return nil
}

// removeInsertions accepts a file that has none, or is gone, as after a checkout of another version of Curio.
func removeInsertions(curio *tree, file string) error {
	if !curio.has(file) {
		return nil
	}
	text, err := curio.read(file)
	if err != nil {
		return err
	}
	// A block that has lost its last line would otherwise take Curio's own code with it, up to the next block's.
	blocks := len(insertedBlock.FindAllStringIndex(text, -1))
	if strings.Count(text, beginMarker) != blocks || strings.Count(text, endMarker) != blocks {
		return fmt.Errorf("in %s, the lines %q and %q no longer come in pairs", file, beginMarker, endMarker)
	}
	curio.write(file, insertedBlock.ReplaceAllString(text, ""))
	return nil
}

// earlierPatch has the lines that Outrigger's first release inserted, with no markers, into Curio v1.28.4.
//
//go:embed earlier.patch
var earlierPatch string

// earlierFiles are what that release added.
var earlierFiles = []string{"lib/cuzk/outrigger.go", "cmd/curio/tasks/outrigger.go"}

// earlierInsertions returns the inserted runs of lines, by file.
func earlierInsertions() map[string][]string {
	runs := map[string][]string{}
	var file string
	for line := range strings.Lines(strings.ReplaceAll(earlierPatch, "\r\n", "\n")) {
		if name, isHeader := strings.CutPrefix(line, "+++ b/"); isHeader {
			file = strings.TrimSpace(name)
		} else if strings.HasPrefix(line, "@@") {
			runs[file] = append(runs[file], "")
		} else if text, isAdded := strings.CutPrefix(line, "+"); isAdded {
			runs[file][len(runs[file])-1] += text
		}
	}
	return runs
}

// undoEarlier finds the lines by their text, since they move when the patch is carried to a later Curio.
func undoEarlier(curio *tree) error {
	for file, runs := range earlierInsertions() {
		if !curio.has(file) {
			continue
		}
		text, err := curio.read(file)
		if err != nil {
			return err
		}
		for _, run := range runs {
			text = strings.Replace(text, "\n"+run, "\n", 1)
			text = strings.Replace(text, "\n"+strings.ReplaceAll(run, "\n", "\r\n"), "\n", 1)
		}
		if isGoSource(file) && strings.Contains(strings.ToLower(text), "outrigger") {
			return fmt.Errorf("the earlier patch's lines in %s have been edited: restore Curio's own version of that file", file)
		}
		curio.write(file, text)
	}
	for _, file := range earlierFiles {
		curio.remove(file)
	}
	if !curio.has(packageFolder) {
		return nil
	}
	return fs.WalkDir(curio.disk, packageFolder, func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			curio.remove(file)
		}
		return err
	})
}
