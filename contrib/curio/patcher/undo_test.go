package main

import "testing"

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
