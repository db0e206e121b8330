package main

import (
	"strings"
	"testing"
)

func TestPatchingTwiceIsPatchingOnce(t *testing.T) {
	root := madeUpCurio(t).checkout(t)
	once := patch(t, root)
	patch(t, root)
	wantFiles(t, root, once)
}

func TestUndoingKeepsTheUsersOwnChanges(t *testing.T) {
	change := func(curio files) files {
		curio["notes"] = "mine"
		return curio.replace(t, startFile, "between", "edited").replace(t, "go.mod", "v1.0.0", "v1.1.0")
	}
	root := madeUpCurio(t).checkout(t)
	change(patch(t, root)).writeTo(t, root)
	for range 2 {
		patch(t, "--undo", root)
		wantFiles(t, root, change(madeUpCurio(t)))
	}
}

func TestThePatchIsAppliedAgainAfterCuriosFilesHaveBeenRestored(t *testing.T) {
	root := madeUpCurio(t).checkout(t)
	patched := patch(t, root)
	madeUpCurio(t).writeTo(t, root)
	patch(t, root)
	wantFiles(t, root, patched)
}

func TestADamagedPatchIsLeftAlone(t *testing.T) {
	patched := func() files { return patch(t, madeUpCurio(t).checkout(t)) }
	wantRefusal(t, patched().replace(t, startFile, endMarker, ""), startFile, "no longer come in pairs")
	wantRefusal(t, patched().replace(t, manifest, addedPrefix, addedPrefix+"../"), manifest+" is damaged")
}

// withEarlierPatch has the first release's lines at the end of each file. Undoing them needs no more.
func withEarlierPatch(t *testing.T) (before, after files) {
	before, after = madeUpCurio(t), madeUpCurio(t)
	for file, runs := range earlierInsertions() {
		if isGoSource(file) {
			before[file] = "package madeup\n"
			after[file] = before[file] + strings.Join(runs, "")
		}
	}
	after["go.mod"] += "\nrequire outrigger v0.0.0\n\nreplace outrigger => ./extern/outrigger\n"
	for _, file := range append([]string{packageFolder + "/go.mod", packageFolder + "/internal/gone/gone.go"}, earlierFiles...) {
		after[file] = "the first release's"
	}
	return before, after
}

func TestTheEarlierPatchIsUndoneOrReplaced(t *testing.T) {
	before, after := withEarlierPatch(t)
	undone, replaced := after.checkout(t), after.checkout(t)
	patch(t, "--undo", undone)
	wantFiles(t, undone, before)
	patch(t, replaced)
	wantFiles(t, replaced, patch(t, before.checkout(t)))
}

func TestTheEarlierPatchStaysIfTheNewOneDoesNotFit(t *testing.T) {
	_, after := withEarlierPatch(t)
	wantRefusal(t, after.replace(t, clientFile, "Prove", "Submit"), "Client.Prove")
	_, after = withEarlierPatch(t)
	wantRefusal(t, after.replace(t, "lib/cuzk/client.go", "outrigger.Close()", "outrigger.Stop()"), "lib/cuzk/client.go have been edited")
}
