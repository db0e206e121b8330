package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"syscall"
)

// tree is a folder whose changes stay in memory until commit writes all of them or none. Its paths have slashes,
// and are relative to its root.
type tree struct {
	root string
	disk fs.FS
	// changes has each file's new text, or nil if the file is to be removed.
	changes map[string]*string
}

func newTree(root string) *tree {
	return &tree{root: root, disk: os.DirFS(root), changes: map[string]*string{}}
}

func (t *tree) has(file string) bool {
	if text, isChanged := t.changes[file]; isChanged {
		return text != nil
	}
	_, err := fs.Stat(t.disk, file)
	return err == nil
}

func (t *tree) read(file string) (string, error) {
	if text := t.changes[file]; text != nil {
		return *text, nil
	}
	text, err := fs.ReadFile(t.disk, file)
	return string(text), err
}

// list returns the names in a folder on the disk, less those that are to be removed. A missing folder is empty.
func (t *tree) list(folder string) (names []string, _ error) {
	entries, err := fs.ReadDir(t.disk, folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if t.has(path.Join(folder, entry.Name())) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

func (t *tree) write(file, text string) { t.changes[file] = &text }

func (t *tree) remove(file string) { t.changes[file] = nil }

// commit writes the changes. If one fails, it takes back those before it.
func (t *tree) commit() error {
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Reset()
	previous := map[string]*string{}
	for _, file := range slices.Sorted(maps.Keys(t.changes)) {
		var old *string
		if bytes, err := fs.ReadFile(t.disk, file); err == nil {
			text := string(bytes)
			old = &text
		}
		if err := t.store(file, t.changes[file]); err != nil {
			return errors.Join(fmt.Errorf("cannot write %s: %w", file, err), t.restore(previous))
		}
		previous[file] = old
	}
	return nil
}

// restore returns what to tell the user.
func (t *tree) restore(previous map[string]*string) error {
	var failures []error
	for file, text := range previous {
		if err := t.store(file, text); err != nil {
			failures = append(failures, fmt.Errorf("%s cannot be put back as it was: %w", file, err))
		}
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	return errors.New("Nothing was changed")
}

// store replaces a file in one step, or removes it if text is nil. It leaves no empty folder behind.
func (t *tree) store(file string, text *string) error {
	defer func() {
		for folder := path.Dir(file); folder != "." && syscall.Rmdir(filepath.Join(t.root, folder)) == nil; {
			folder = path.Dir(folder)
		}
	}()
	target := filepath.Join(t.root, file)
	if text == nil {
		if err := os.Remove(target); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(target); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	draft := target + ".outrigger-draft"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, []byte(*text), mode); err != nil {
		return err
	}
	if err := os.Chmod(draft, mode); err != nil {
		return err
	}
	return os.Rename(draft, target)
}
