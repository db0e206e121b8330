package config

import "time"

// OutriggerConfig is the [Outrigger] section. outriggerDoc describes its keys.
type OutriggerConfig struct {
	Address      string
	Standbys     string
	TLSFolder    string
	TLSName      string
	MaxPending   int
	ProveTimeout time.Duration
	Fallback     bool
	MaxFallbacks int
}

func defaultOutriggerConfig() OutriggerConfig {
	return OutriggerConfig{MaxPending: 10, ProveTimeout: 30 * time.Minute, MaxFallbacks: 1}
}

// outriggerDoc is what the web UI and `curio config default` show.
var outriggerDoc = []DocField{
	{
		Name: "Address", Type: "string",
		Comment: `Where the daemon listens: "unix://PATH" or "HOST:PORT". If empty, Outrigger is not used.
CURIO_OUTRIGGER_ADDRESS in the environment overrides it, and likewise for each key below. (Default: "")`,
	},
	{
		Name: "Standbys", Type: "string",
		Comment: `Further daemons, separated by commas. They are tried in order when the first cannot make a proof. (Default: "")`,
	},
	{
		Name: "TLSFolder", Type: "string",
		Comment: `For daemons with mutual TLS, the folder with ca.pem, cert.pem and key.pem. (Default: "")`,
	},
	{
		Name: "TLSName", Type: "string",
		Comment: `The name that each daemon's certificate must have. If empty, the host in its address. (Default: "")`,
	},
	{
		Name: "MaxPending", Type: "int",
		Comment: `How many PoRep, SnapDeals and proofshare tasks this node may hold together. PoSts do not count.
With 0, only the daemon's own limit applies. (Default: 10)`,
	},
	{
		Name: "ProveTimeout", Type: "time.Duration",
		Comment: `How long a daemon may take over one proof, queueing included. "0s" is no limit. (Default: "30m")`,
	},
	{
		Name: "Fallback", Type: "bool",
		Comment: `Prove with ffiselect when the daemons are absent or fail. The scheduler books neither memory nor
a GPU for that, and a 32 GiB PoRep takes 128 GiB. (Default: false)`,
	},
	{
		Name: "MaxFallbacks", Type: "int",
		Comment: `How many PoRep, SnapDeals and proofshare proofs may fall back at once. PoSts do not count.
With 0, only PoSts fall back. (Default: 1)`,
	},
}

func init() {
	Doc["OutriggerConfig"] = outriggerDoc
	Doc["CurioConfig"] = append(Doc["CurioConfig"], DocField{
		Name: "Outrigger", Type: "OutriggerConfig",
		Comment: "Outrigger has PoRep, SnapDeals, proofshare and both PoSts proved by an Outrigger daemon.",
	})
}
