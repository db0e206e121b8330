package outrigger

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"outrigger/internal/wire"
)

// Kind is a kind of proof, as the daemon's status names it.
type Kind string

// The kinds of proof.
const (
	KindPoRep       Kind = "porep"
	KindSnap        Kind = "snap"
	KindWindowPoSt  Kind = "wpost"
	KindWinningPoSt Kind = "winning"
)

var kinds = [...]Kind{KindPoRep, KindSnap, KindWindowPoSt, KindWinningPoSt}

func (k Kind) isSealing() bool { return k == KindPoRep || k == KindSnap }

// PoRep asks for phase 2 of a seal's commit. The JSON that Curio sends and lotus-bench saves
// unmarshals into it, and leaves Miner to be set.
type PoRep struct {
	// Label is for logs and the status. It need not be unique.
	Label string
	// RegisteredProof is the abi.RegisteredSealProof. It is needed only if Phase1Out names the
	// wrong variant for its size, as SupraSeal's can.
	RegisteredProof int64
	Miner           uint64
	SectorNum       uint64
	// SectorSize is in bytes. It is checked unless it is zero.
	SectorSize uint64
	// Phase1Out is the JSON that SealCommitPhase1 returns.
	Phase1Out []byte
}

// Snap asks for the proof of a SnapDeals update.
type Snap struct {
	// Label is for logs and the status. It need not be unique.
	Label string
	// RegisteredProof is the abi.RegisteredUpdateProof.
	RegisteredProof int64
	// Miner and SectorNum only name the job, in the daemon's log and status and for `outrigger cancel --sector`.
	// The proof does not depend on them. If Miner is zero, both are ignored.
	Miner, SectorNum uint64
	// The commitments to the sector key, the new replica and the new data: 32 bytes each, not CIDs.
	CommROld, CommRNew, CommDNew []byte
	// VanillaProofs has one for each partition, in order.
	VanillaProofs [][]byte
}

// WindowPoSt asks for the proof of one partition.
type WindowPoSt struct {
	// Label is for logs and the status. It need not be unique.
	Label string
	// RegisteredProof is the abi.RegisteredPoStProof.
	RegisteredProof int64
	Miner           uint64
	// Randomness has 32 bytes, the last with its top two bits clear.
	Randomness []byte
	// VanillaProofs has one for each sector.
	VanillaProofs  [][]byte
	PartitionIndex uint32
}

// WinningPoSt asks for the proof that goes into a block.
type WinningPoSt struct {
	// Label is for logs and the status. It need not be unique.
	Label string
	// RegisteredProof is the abi.RegisteredPoStProof.
	RegisteredProof int64
	Miner           uint64
	// Randomness has 32 bytes, the last with its top two bits clear.
	Randomness []byte
	// VanillaProofs has one, of the challenged sector.
	VanillaProofs [][]byte
}

// Proof is a finished proof. One from the daemon has been verified.
type Proof struct {
	// Bytes are what goes on chain.
	Bytes []byte
	// Local says that [Config.Local] made it.
	Local bool
	// Address is that of the daemon that made it. A local proof has none.
	Address string
	// JobID finds it in the daemon's log. A local proof has none.
	JobID string
	// Stages has "total", and for the daemon's proofs "upload", "queue", "synthesis", "device" and more.
	Stages map[string]time.Duration
}

// job is a request of any kind, with the two ways to prove it.
type job struct {
	circuit
	label string
	// request has a PoRep's Phase1Out as its vanilla proof, without an envelope.
	request wire.Request
	local   func(context.Context, Local) ([]byte, error)
}

// wireLabel is as much of the label as the daemon keeps, made valid UTF-8, since the daemon refuses other text.
func (j job) wireLabel() string {
	const maxLabelBytes = 1024
	return strings.ToValidUTF8(j.label[:min(len(j.label), maxLabelBytes)], "\uFFFD")
}

// call encodes the request for any daemon.
func (j job) call() wire.Call {
	r := j.request
	if r.Kind == wire.KindPoRep {
		envelope := fmt.Appendf(nil, `{"SectorNum":%d,"SectorSize":%d,"Phase1Out":"`, r.Sector, r.SectorSize)
		envelope = slices.Grow(envelope, base64.StdEncoding.EncodedLen(len(r.VanillaProofs[0]))+2)
		r.VanillaProofs = [][]byte{append(base64.StdEncoding.AppendEncode(envelope, r.VanillaProofs[0]), `"}`...)}
	}
	return wire.Prove(j.wireLabel(), r)
}

func (r PoRep) job() job {
	request := wire.Request{
		Kind: wire.KindPoRep, RegisteredProof: uint64(r.RegisteredProof), SectorSize: r.SectorSize,
		Miner: r.Miner, Sector: r.SectorNum, VanillaProofs: [][]byte{r.Phase1Out},
	}
	wanted := circuit{KindPoRep, r.SectorSize}
	if r.SectorSize == 0 && r.RegisteredProof != 0 {
		wanted = circuitOf(KindPoRep, r.RegisteredProof)
	}
	local := func(ctx context.Context, l Local) ([]byte, error) { return l.PoRep(ctx, r) }
	return job{wanted, r.Label, request, local}
}

func (r Snap) job() job {
	request := wire.Request{
		Kind: wire.KindSnap, RegisteredProof: uint64(r.RegisteredProof), Miner: r.Miner, Sector: r.SectorNum,
		VanillaProofs: r.VanillaProofs, CommROld: r.CommROld, CommRNew: r.CommRNew, CommDNew: r.CommDNew,
	}
	local := func(ctx context.Context, l Local) ([]byte, error) { return l.Snap(ctx, r) }
	return job{circuitOf(KindSnap, r.RegisteredProof), r.Label, request, local}
}

func (r WindowPoSt) job() job {
	request := wire.Request{
		Kind: wire.KindWindowPoSt, RegisteredProof: uint64(r.RegisteredProof), Miner: r.Miner,
		VanillaProofs: r.VanillaProofs, Randomness: r.Randomness, PartitionIndex: r.PartitionIndex,
	}
	local := func(ctx context.Context, l Local) ([]byte, error) { return l.WindowPoSt(ctx, r) }
	return job{circuitOf(KindWindowPoSt, r.RegisteredProof), r.Label, request, local}
}

func (r WinningPoSt) job() job {
	request := wire.Request{
		Kind: wire.KindWinningPoSt, RegisteredProof: uint64(r.RegisteredProof), Miner: r.Miner,
		VanillaProofs: r.VanillaProofs, Randomness: r.Randomness,
	}
	local := func(ctx context.Context, l Local) ([]byte, error) { return l.WinningPoSt(ctx, r) }
	return job{circuitOf(KindWinningPoSt, r.RegisteredProof), r.Label, request, local}
}
