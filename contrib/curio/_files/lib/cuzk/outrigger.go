package cuzk

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/filecoin-project/curio/harmony/taskhelp"
	"github.com/filecoin-project/curio/lib/outrigger/claims"

	"outrigger"
)

// outriggerClient spares the file that declares Client an import.
type outriggerClient = outrigger.Client

// NewOutriggerClient gives the proving tasks a Client whose proofs come from prover.
func NewOutriggerClient(address string, prover *outrigger.Client) *Client {
	return &Client{addr: address, sharedMax: taskhelp.Max(0), outrigger: prover}
}

// IsOutrigger says whether the client came from NewOutriggerClient. It may be nil.
func (c *Client) IsOutrigger() bool { return c != nil && c.outrigger != nil }

func (c *Client) proveWithOutrigger(ctx context.Context, req *SubmitProofRequest) (*AwaitProofResponse, error) {
	proof, err := c.askOutrigger(ctx, req)
	if err != nil {
		return nil, err
	}
	return &AwaitProofResponse{
		JobId:        proof.JobID,
		Status:       AwaitProofResponse_COMPLETED,
		Proof:        proof.Bytes,
		TotalMs:      uint64(proof.Stages["total"].Milliseconds()),
		GpuComputeMs: uint64(proof.Stages["device"].Milliseconds()),
	}, nil
}

func (c *Client) askOutrigger(ctx context.Context, req *SubmitProofRequest) (outrigger.Proof, error) {
	label, proofType := req.RequestId, int64(req.RegisteredProof)
	switch req.ProofKind {
	case ProofKind_POREP_SEAL_COMMIT:
		porep := outrigger.PoRep{Label: label, RegisteredProof: proofType, Miner: req.MinerId}
		if err := json.Unmarshal(req.VanillaProof, &porep); err != nil {
			return outrigger.Proof{}, fmt.Errorf("opening the C1 envelope: %w", err)
		}
		return claims.Seal(ctx, c.outrigger.PoRep, porep)
	case ProofKind_SNAP_DEALS_UPDATE:
		return claims.Seal(ctx, c.outrigger.Snap, outrigger.Snap{
			Label: label, RegisteredProof: proofType, VanillaProofs: req.VanillaProofs,
			Miner: req.MinerId, SectorNum: req.SectorNumber,
			CommROld: req.CommROld, CommRNew: req.CommRNew, CommDNew: req.CommDNew,
		})
	case ProofKind_WINDOW_POST_PARTITION:
		return claims.ProvePartition(ctx, c.outrigger, outrigger.WindowPoSt{
			Label: label, RegisteredProof: proofType, VanillaProofs: req.VanillaProofs,
			Miner: req.MinerId, Randomness: req.Randomness, PartitionIndex: req.PartitionIndex,
		})
	case ProofKind_WINNING_POST:
		return c.outrigger.WinningPoSt(ctx, outrigger.WinningPoSt{
			Label: label, RegisteredProof: proofType, VanillaProofs: req.VanillaProofs,
			Miner: req.MinerId, Randomness: req.Randomness,
		})
	}
	return outrigger.Proof{}, fmt.Errorf("no Outrigger call for the proof kind %v", req.ProofKind)
}
