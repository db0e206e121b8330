package main

import (
	"context"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

const (
	startFile  = "cmd/curio/tasks/start.go"
	clientFile = "lib/cuzk/remote.go"
)

func TestEachInsertionLandsAtItsAnchor(t *testing.T) {
	patched := patch(t, madeUpCurio(t).checkout(t))
	for file, order := range map[string][]string{
		"deps/config/settings.go":   {"last line.\n", "Outrigger OutriggerConfig", "func Default", `"red",`, "Outrigger: default"},
		clientFile:                  {"sharedMax", "*outriggerClient", "Prove(", "c.IsOutrigger()", "made up"},
		"tasks/window/partition.go": {"colour", "*outriggerPartitions", "Do(", ".Begin(", ".End(", "between", ".Watch(", "DoPartition("},
		"tasks/winning/block.go": {
			"Do(", "newOutriggerGuard", "isStopped", "MinerGetBaseInfo", "MinerCreateBlock()\n\t}", "isStopped",
			"recorded\")\n\t}", "isStopped", "made up", "generateWinningPost(", "untilOutriggersEpochEnds", "made up",
		},
		startFile: {"NewClient()\n\t}", "newOutriggerNode", "between", ".gate(", "harmonytask.New", ".watch(", "return ht"},
		"go.mod":  {"example.com/other v1.0.0", "outrigger v0.0.0", "replace outrigger => ./extern/outrigger"},
	} {
		for index, words := range order {
			order[index] = regexp.QuoteMeta(words)
		}
		if !regexp.MustCompile("(?s)" + strings.Join(order, ".*")).MatchString(patched[file]) {
			t.Errorf("%s is\n%s", file, patched[file])
		}
	}
	for file, text := range patched {
		if strings.HasSuffix(file, "_test.go") {
			t.Errorf("%s was copied", file)
		}
		if formatted, err := format.Source([]byte(text)); isGoSource(file) && string(formatted) != text {
			t.Errorf("%s fails gofmt: %v", file, err)
		}
	}
}

func TestTheScriptPatchesAndUndoesFromAnyFolder(t *testing.T) {
	script, err := filepath.Abs("../apply.sh")
	check(t, err)
	root := madeUpCurio(t).checkout(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	runIn := func(folder string, args ...string) (string, error) {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir, command.WaitDelay = folder, time.Second
		output, err := command.CombinedOutput()
		return string(output), err
	}
	if output, err := runIn(root, script, "."); err != nil || !strings.Contains(output, "Patched "+root) {
		t.Fatal(err, output)
	}
	if output, err := runIn(filepath.Join(root, packageFolder), "go", "build", "./..."); err != nil {
		t.Errorf("the package's copy does not build: %s", output)
	}
	if output, err := runIn(root, script, "--undo"); err == nil || !strings.Contains(output, "usage:") {
		t.Error(err, output)
	}
	if output, err := runIn(filepath.Dir(root), script, "--undo", filepath.Base(root)); err != nil {
		t.Fatal(err, output)
	}
	wantFiles(t, root, madeUpCurio(t))
}

func TestAnAnchorIsFoundInAnyFileOfItsPackage(t *testing.T) {
	curio := madeUpCurio(t)
	curio["lib/cuzk/moved.go"], curio["lib/cuzk/moved_test.go"] = curio[clientFile], curio[clientFile]
	delete(curio, clientFile)
	patched := patch(t, curio.checkout(t))
	if strings.Count(patched["lib/cuzk/moved.go"], beginMarker) != 2 || strings.Contains(patched["lib/cuzk/moved_test.go"], beginMarker) {
		t.Errorf("the file is\n%s", patched["lib/cuzk/moved.go"])
	}
}

func TestOnlyASchedulerThatActsOnEventsGetsThePrompt(t *testing.T) {
	const prompt = "harmony/harmonytask/outrigger.go"
	polling := madeUpCurio(t).replace(t, "harmony/harmonytask/events.go", "schedulerSourceInitialPoll", "pollPeriod")
	if patch(t, madeUpCurio(t).checkout(t))[prompt] == "" || patch(t, polling.checkout(t))[prompt] != "" {
		t.Error("the prompt is in the wrong version")
	}
}

func TestEveryAnchorThatDoesNotFitIsNamed(t *testing.T) {
	wantRefusal(t, madeUpCurio(t).replace(t, startFile, "harmonytask.New", "harmonytask.Start").replace(t, clientFile, "Prove", "Submit"),
		"cmd/curio/tasks has no call of harmonytask.New in func StartTasks", "lib/cuzk has no func Client.Prove")
	wantRefusal(t, madeUpCurio(t).replace(t, startFile, `print("between")`, "cuzk.NewClient()"), "more than one call of cuzk.NewClient")
	wantRefusal(t, madeUpCurio(t).replace(t, startFile, "asyncParams", "fetch"), startFile, "lacks the name asyncParams")
	wantRefusal(t, madeUpCurio(t).replace(t, clientFile, "any\n}", "any }"), clientFile, "shares its line")
	wantRefusal(t, madeUpCurio(t).replace(t, clientFile, "func", "<<<<<<< HEAD\nfunc"), clientFile+":7")
}

func TestWhatIsNotAPatchableCheckoutIsRefused(t *testing.T) {
	wantRefusal(t, files{"README": "another project"}, "is not a checkout of Curio")
	wantRefusal(t, madeUpCurio(t).replace(t, "go.mod", "require", "requires"), "go.mod:5")
	occupied := madeUpCurio(t)
	occupied["tasks/window/outrigger.go"] = "package window\n"
	wantRefusal(t, occupied, "tasks/window/outrigger.go is in the way")
}

func TestAWriteThatFailsTakesBackThoseBeforeIt(t *testing.T) {
	// The patch needs a folder of this name, and has by then written the files in cmd, deps and extern.
	curio := madeUpCurio(t)
	curio["lib/outrigger"] = "a file"
	wantRefusal(t, curio, "cannot write lib/outrigger/")
}

func TestLineEndsAndModesAreKept(t *testing.T) {
	curio := madeUpCurio(t)
	for file, text := range curio {
		curio[file] = strings.ReplaceAll(text, "\n", "\r\n")
	}
	curio[startFile] = byteOrderMark + curio[startFile]
	root := curio.checkout(t)
	check(t, os.Chmod(filepath.Join(root, startFile), 0o600))
	patched := patch(t, root)
	for file := range curio {
		if strings.Count(patched[file], "\n") != strings.Count(patched[file], "\r\n") {
			t.Errorf("%s has mixed line ends", file)
		}
	}
	if info, err := os.Stat(filepath.Join(root, startFile)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the mode has changed: %v, %v", info, err)
	}
	patch(t, "--undo", root)
	wantFiles(t, root, curio)
}
