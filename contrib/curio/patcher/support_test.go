package main

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// outriggerRoot is the root of the checkout.
const outriggerRoot = "../../.."

// files has each file's text by its path.
type files map[string]string

// madeUpCurio has the names that the anchors look for, and none of Curio's code.
func madeUpCurio(t *testing.T) files { return readAll(t, "testdata/curio") }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f files) replace(t *testing.T, file, old, new string) files {
	t.Helper()
	if !strings.Contains(f[file], old) {
		t.Fatalf("%s lacks %q", file, old)
	}
	f[file] = strings.Replace(f[file], old, new, 1)
	return f
}

func (f files) writeTo(t *testing.T, root string) {
	for file, text := range f {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o755))
		check(t, os.WriteFile(filepath.Join(root, file), []byte(text), 0o644))
	}
}

// checkout writes the files to a new folder, whose name needs quoting in a shell.
func (f files) checkout(t *testing.T) string {
	root := filepath.Join(t.TempDir(), "my $curio")
	f.writeTo(t, root)
	return root
}

// readAll also fails the test if it finds an empty folder.
func readAll(t *testing.T, root string) files {
	t.Helper()
	all, disk := files{}, os.DirFS(root)
	check(t, fs.WalkDir(disk, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			if entries, _ := fs.ReadDir(disk, file); len(entries) == 0 {
				t.Errorf("%s is an empty folder", file)
			}
			return nil
		}
		text, err := fs.ReadFile(disk, file)
		all[file] = string(text)
		return err
	}))
	return all
}

func wantFiles(t *testing.T, root string, want files) {
	t.Helper()
	got := readAll(t, root)
	if gotNames, wantNames := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)); !slices.Equal(gotNames, wantNames) {
		t.Fatalf("the files are %q, not %q", gotNames, wantNames)
	}
	for file, text := range want {
		if got[file] != text {
			t.Errorf("%s is\n%s\nand not\n%s", file, got[file], text)
		}
	}
}

// patch takes the arguments of apply.sh, and returns the files that result.
func patch(t *testing.T, args ...string) files {
	t.Helper()
	_, err := run(outriggerRoot, args)
	check(t, err)
	return readAll(t, args[len(args)-1])
}

func wantRefusal(t *testing.T, curio files, words ...string) {
	t.Helper()
	root := curio.checkout(t)
	_, err := run(outriggerRoot, []string{root})
	for _, word := range append(words, "Nothing was changed") {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
	wantFiles(t, root, curio)
}
