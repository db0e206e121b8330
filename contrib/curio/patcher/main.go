// Patcher patches a checkout of Curio to use Outrigger, or undoes that. apply.sh builds and runs it.
//
// The patch holds none of Curio's lines. It adds files, and inserts a few lines at anchors, which are places that
// are named in Go's own terms and found in the syntax tree. patch.go lists both.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	message, err := run(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "apply.sh:", err)
		os.Exit(1)
	}
	fmt.Println(message)
}

// run takes the root of Outrigger's files, and the arguments of apply.sh.
func run(source string, args []string) (message string, _ error) {
	isUndo := len(args) > 0 && args[0] == "--undo"
	if isUndo {
		args = args[1:]
	}
	if len(args) != 1 || strings.HasPrefix(args[0], "-") {
		return "", errors.New("usage: apply.sh [--undo] CURIO_FOLDER")
	}
	root, err := filepath.Abs(args[0])
	if err != nil {
		return "", err
	}
	curio := newTree(root)
	message, err = plan(curio, source, isUndo)
	if err != nil {
		return "", fmt.Errorf("%w\nNothing was changed", err)
	}
	return message, curio.commit()
}

// plan makes all the changes, in memory.
func plan(curio *tree, source string, isUndo bool) (message string, _ error) {
	if !curio.has("go.mod") || !curio.has("cmd/curio") {
		return "", fmt.Errorf("%s is not a checkout of Curio: it lacks go.mod or cmd/curio", curio.root)
	}
	wasPatched, err := undo(curio)
	switch {
	case err != nil:
		return "", err
	case isUndo && !wasPatched:
		return fmt.Sprintf("%s has no patch to undo.", curio.root), nil
	case isUndo:
		return fmt.Sprintf("Removed the patch from %s.", curio.root), nil
	}
	return fmt.Sprintf("Patched %s. Build Curio as usual, then give it the daemon's address.", curio.root), apply(curio, source)
}
