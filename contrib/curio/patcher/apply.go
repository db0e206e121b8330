package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// The two kinds of line in the manifest. Each is followed by a path.
const addedPrefix, editedPrefix = "added ", "edited "

// apply patches a tree that has no patch. Its error names every anchor that is missing.
func apply(curio *tree, source string) error {
	entries := map[string]bool{}
	var failures []error
	for _, addition := range insertions {
		file, err := insert(curio, addition)
		if err != nil && !slices.ContainsFunc(failures, func(known error) bool { return known.Error() == err.Error() }) {
			failures = append(failures, err)
		}
		entries[editedPrefix+file] = true
	}
	if len(failures) > 0 {
		return errors.Join(append(failures, errors.New("The patch needs Curio v1.28.1 or later. If this one is later, it needs a newer Outrigger"))...)
	}

	files, err := filesToAdd(os.DirFS(source))
	if err != nil {
		return fmt.Errorf("in Outrigger's files at %s: %w", source, err)
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if isNeeded, err := isNeeded(curio, file); err != nil {
			return err
		} else if !isNeeded {
			continue
		}
		if curio.has(file) {
			return fmt.Errorf("%s is in the way: the patch adds a file of that name", file)
		}
		curio.write(file, files[file])
		entries[addedPrefix+file] = true
	}
	curio.write(manifest, strings.Join(slices.Sorted(maps.Keys(entries)), "\n")+"\n")
	return editGoMod(curio, "-require=outrigger@v0.0.0", "-replace=outrigger=./"+packageFolder)
}

// filesToAdd returns the text of each file by its path in Curio's tree.
func filesToAdd(source fs.FS) (map[string]string, error) {
	origins := map[string]string{}
	for _, name := range []string{"go/go.mod", "go/go.sum", "LICENSE-APACHE", "LICENSE-MIT"} {
		origins[path.Join(packageFolder, path.Base(name))] = name
	}
	for from, to := range copies {
		err := fs.WalkDir(source, from, func(file string, entry fs.DirEntry, err error) error {
			if err == nil && isGoSource(entry.Name()) {
				origins[path.Join(to, strings.TrimPrefix(file, from))] = file
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	files := map[string]string{}
	for file, origin := range origins {
		text, err := fs.ReadFile(source, origin)
		if err != nil {
			return nil, err
		}
		files[file] = string(text)
	}
	return files, nil
}

func isNeeded(curio *tree, file string) (bool, error) {
	name, isConditional := conditions[file]
	if !isConditional {
		return true, nil
	}
	sources, err := parsePackage(curio, path.Dir(file))
	return slices.ContainsFunc(sources, func(s source) bool { return s.declarations[name] != nil }), err
}
