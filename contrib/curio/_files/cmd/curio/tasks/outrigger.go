package tasks

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/kelseyhightower/envconfig"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/filecoin-project/curio/deps"
	"github.com/filecoin-project/curio/harmony/harmonytask"
	"github.com/filecoin-project/curio/lib/cuzk"
	"github.com/filecoin-project/curio/lib/outrigger/claims"

	"outrigger"
)

// outriggerEnvPrefix starts the variables that override [Outrigger]. A node without the patch drops that section
// from any layer that its web UI saves, but cannot touch another node's environment.
const outriggerEnvPrefix = "CURIO_OUTRIGGER"

var outriggerLog = slog.New(logging.SlogHandler()).With("logger", "outrigger")

// outriggerNode connects this node's proving tasks to Outrigger. It is nil if no address is set, and its methods
// then change nothing.
type outriggerNode struct {
	dependencies *deps.Deps
	address      string
	prover       *outrigger.Client
	gated        []*gatedTask
	engine       atomic.Pointer[harmonytask.TaskEngine]
}

// newOutriggerNode takes the function that starts the download of the parameters, and calls it only once a proving
// task might need them.
func newOutriggerNode(dependencies *deps.Deps, fetchParams func() func() (bool, error)) (*outriggerNode, error) {
	cfg := dependencies.Cfg.Outrigger
	if err := envconfig.Process(outriggerEnvPrefix, &cfg); err != nil {
		return nil, fmt.Errorf("in Outrigger's settings: %w", err)
	}
	if err := envconfig.CheckDisallowed(outriggerEnvPrefix, &cfg); err != nil {
		outriggerLog.Error("a setting is ignored", "error", err.Error())
	}
	if strings.TrimSpace(cfg.Address) == "" {
		outriggerLog.Warn("Outrigger is not used, since neither [Outrigger] nor " + outriggerEnvPrefix + "_ADDRESS gives an address")
		return nil, nil
	}
	var local outrigger.Local
	if cfg.Fallback {
		local = ffiselectProver{fetchParams}
	}
	prover, err := outrigger.New(outrigger.Config{
		Address:      cfg.Address,
		Standbys:     cfg.Standbys,
		TLSFolder:    cfg.TLSFolder,
		TLSName:      cfg.TLSName,
		Local:        local,
		Fallback:     cfg.Fallback,
		MaxFallbacks: cmp.Or(cfg.MaxFallbacks, outrigger.OnlyPoSts),
		MaxPending:   cfg.MaxPending,
		ProveTimeout: cfg.ProveTimeout,
		Patience:     claims.Patience,
		Logger:       outriggerLog,
	})
	if err != nil {
		return nil, fmt.Errorf("in Outrigger's settings: %w", err)
	}
	exportFallbackCounts(prover)
	return &outriggerNode{dependencies: dependencies, address: cfg.Address, prover: prover}, nil
}

func exportFallbackCounts(prover *outrigger.Client) {
	for kind := range prover.Fallbacks() {
		counter := prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name:        "curio_outrigger_fallbacks_total",
			Help:        "Proofs given to ffiselect because no Outrigger daemon could make them in time.",
			ConstLabels: prometheus.Labels{"kind": string(kind)},
		}, func() float64 { return float64(prover.Fallbacks()[kind]) })
		if err := prometheus.Register(counter); err != nil {
			outriggerLog.Warn("cannot export the count of fallbacks", "error", err.Error())
		}
	}
}

// inPlaceOf returns the client for the proving tasks, given the one that [Cuzk] has made, if any.
func (n *outriggerNode) inPlaceOf(stock *cuzk.Client) *cuzk.Client {
	if n == nil {
		return stock
	}
	if stock != nil {
		outriggerLog.Warn("[Cuzk] is ignored, as Outrigger has an address too")
	}
	return cuzk.NewOutriggerClient(n.address, n.prover)
}
