package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const byteOrderMark = "\ufeff"

// editGoMod runs `go mod edit` on a copy of go.mod, outside the checkout, where Go would first download the
// toolchain that Curio names. The file keeps its line ends.
func editGoMod(curio *tree, flags ...string) error {
	text, err := curio.read("go.mod")
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "outrigger")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	const name = "curio.mod"
	// Go refuses a go.mod that starts with a byte order mark, so that is not put back.
	if err := os.WriteFile(filepath.Join(folder, name), []byte(strings.TrimPrefix(text, byteOrderMark)), 0o600); err != nil {
		return err
	}
	var complaint strings.Builder
	command := exec.Command("go", append(append([]string{"mod", "edit", "-print"}, flags...), name)...)
	command.Dir, command.Stderr = folder, &complaint
	command.Env = append(os.Environ(), "GOWORK=off", "GOFLAGS=-buildvcs=false")
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("`go mod edit` cannot edit go.mod: %w: %s", err, strings.TrimSpace(strings.ReplaceAll(complaint.String(), name, "go.mod")))
	}
	edited := string(output)
	if strings.Contains(text, "\r\n") {
		edited = strings.ReplaceAll(strings.ReplaceAll(edited, "\r\n", "\n"), "\n", "\r\n")
	}
	curio.write("go.mod", edited)
	return nil
}
