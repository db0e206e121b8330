package main

const (
	// packageFolder is where the Go package is copied. A copy keeps Curio's tree whole, for builds elsewhere.
	packageFolder = "extern/outrigger"
	// manifest lists the files that the patch has added or edited, so that any later version can undo it.
	manifest = packageFolder + "/PATCHED"
)

// copies maps Outrigger's folders to the places in Curio's tree that get their Go files, tests aside.
var copies = map[string]string{
	"go":                   packageFolder,
	"contrib/curio/claims": "lib/outrigger/claims",
	"contrib/curio/_files": ".",
}

// conditions has the added files that only some versions of Curio need, each with a name that the file's package
// declares in those versions.
var conditions = map[string]string{
	// Since v1.28.3 the scheduler acts on events. Before that it polled every few seconds, and needed no prompt.
	"harmony/harmonytask/outrigger.go": "schedulerSourceInitialPoll",
}

// insertion is code for one anchor. The anchor is looked for in every file of the package.
type insertion struct {
	folder string
	anchor anchor
	// needs are the names from Curio that the code uses. The declaration that holds the anchor must have them.
	needs []string
	code  string
}

const stopIfTooLate = `if t.isTooLateWithOutrigger(taskID) {
	return true, nil
}`

var insertions = []insertion{
	{
		folder: "deps/config",
		anchor: endOfStruct("CurioConfig"),
		code: `// Outrigger has PoRep, SnapDeals, proofshare and both PoSts proved by an Outrigger daemon.
Outrigger OutriggerConfig`,
	},
	{
		folder: "deps/config",
		anchor: endOfLiteral("DefaultCurioConfig", "CurioConfig"),
		code:   `Outrigger: defaultOutriggerConfig(),`,
	},
	{
		folder: "lib/cuzk",
		anchor: endOfStruct("Client"),
		needs:  []string{"addr", "sharedMax"},
		code: `// If set, it makes the proofs and gRPC is not used.
outrigger *outriggerClient`,
	},
	{
		folder: "lib/cuzk",
		anchor: startOf("Client.Prove"),
		needs:  []string{"c", "ctx", "req"},
		code: `if c.IsOutrigger() {
	return c.proveWithOutrigger(ctx, req)
}`,
	},
	{
		folder: "tasks/window",
		anchor: startOf("WdPostTask.DoPartition"),
		needs:  []string{"t", "ctx", "di", "test"},
		code: `ctx, releaseOutriggerDeadline, outriggerErr := t.withOutriggerDeadline(ctx, di, test)
if outriggerErr != nil {
	return nil, outriggerErr
}
defer releaseOutriggerDeadline()`,
	},
	{
		folder: "tasks/winning",
		anchor: startOf("WinPostTask.Do"),
		needs:  []string{"t", "taskID"},
		code:   stopIfTooLate,
	},
	{
		folder: "tasks/winning",
		anchor: afterCall("WinPostTask.Do", "t.api.MinerCreateBlock"),
		needs:  []string{"t", "taskID"},
		code:   stopIfTooLate,
	},
	{
		folder: "cmd/curio/tasks",
		anchor: afterCall("StartTasks", "cuzk.NewClient"),
		needs:  []string{"dependencies", "asyncParams", "cuzkClient"},
		code: `outriggerNode, outriggerErr := newOutriggerNode(dependencies, asyncParams)
if outriggerErr != nil {
	return nil, outriggerErr
}
cuzkClient = outriggerNode.inPlaceOf(cuzkClient)`,
	},
	{
		folder: "cmd/curio/tasks",
		anchor: beforeCall("StartTasks", "harmonytask.New"),
		needs:  []string{"activeTasks"},
		code:   `activeTasks = outriggerNode.gate(activeTasks)`,
	},
	{
		folder: "cmd/curio/tasks",
		anchor: beforeFinalReturn("StartTasks"),
		needs:  []string{"ctx", "ht"},
		code:   `go outriggerNode.watch(ctx, ht)`,
	},
}
