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
	"contrib/curio/guard":  "lib/outrigger/guard",
	"contrib/curio/_files": ".",
}

// conditions has the added files that only some versions of Curio need, each with a name that the file's package
// declares in those versions.
var conditions = map[string]string{
	// Since v1.28.3 the scheduler acts on events, and can preempt a task. Before that it polled every few seconds.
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

const stopIfGuarded = `if isStoppedByOutrigger(ctx, outriggerGuard) {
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
		anchor: endOfStruct("WdPostTask"),
		code: `// It is nil unless the node uses Outrigger.
outrigger *outriggerPartitions`,
	},
	{
		folder: "tasks/window",
		anchor: startOf("WdPostTask.Do"),
		needs:  []string{"t", "taskID", "done", "err"},
		code: `outriggerClaim, outriggerErr := t.outrigger.Begin(int64(taskID))
defer func() { done, err = outriggerClaim.End(done, err) }()
if outriggerErr != nil {
	return false, outriggerErr
}`,
	},
	{
		folder: "tasks/window",
		anchor: beforeCall("WdPostTask.Do", "t.DoPartition"),
		needs:  []string{"ctx", "deadline", "isTestTask"},
		code: `if ctx, outriggerErr = outriggerClaim.Watch(ctx, outriggerDeadline(deadline, isTestTask())); outriggerErr != nil {
	return false, outriggerErr
}`,
	},
	{
		folder: "tasks/winning",
		anchor: beforeCall("WinPostTask.Do", "t.api.MinerGetBaseInfo"),
		needs:  []string{"t", "ctx", "taskID", "base"},
		code: `outriggerGuard := t.newOutriggerGuard(taskID, base)
ctx = outriggerGuard.Attach(ctx)
` + stopIfGuarded,
	},
	{
		folder: "tasks/winning",
		anchor: afterCall("WinPostTask.Do", "t.api.MinerCreateBlock"),
		code:   stopIfGuarded,
	},
	{
		// The statement that encodes the block's header is the one that records it.
		folder: "tasks/winning",
		anchor: afterCall("WinPostTask.Do", "json.Marshal"),
		code:   stopIfGuarded,
	},
	{
		folder: "tasks/winning",
		anchor: startOf("WinPostTask.generateWinningPost"),
		needs:  []string{"ctx"},
		code: `ctx, releaseOutriggerEpoch := untilOutriggersEpochEnds(ctx)
defer releaseOutriggerEpoch()`,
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
