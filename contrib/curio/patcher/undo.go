package main

import (
	"fmt"
	"path/filepath"
	"strings"
)

// undo removes the patch, and keeps every other change.
func undo(curio *tree) (wasPatched bool, err error) {
	if !curio.has(manifest) {
		return false, nil
	}
	if err := undoByManifest(curio); err != nil {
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
