package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	commcid "github.com/filecoin-project/go-fil-commcid"
	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/curio/lib/ffiselect"

	"outrigger"
)

// ffiselectProver is the fallback.
type ffiselectProver struct {
	fetchParams func() func() (bool, error)
}

func (p ffiselectProver) Ready() (bool, error) { return p.fetchParams()() }

func (ffiselectProver) PoRep(ctx context.Context, r outrigger.PoRep) ([]byte, error) {
	return ffiselect.FFISelect.SealCommitPhase2(ffiselect.WithLogCtx(ctx, "request", r.Label),
		r.Phase1Out, abi.SectorNumber(r.SectorNum), abi.ActorID(r.Miner))
}

func (ffiselectProver) Snap(ctx context.Context, r outrigger.Snap) ([]byte, error) {
	key, keyErr := commcid.ReplicaCommitmentV1ToCID(r.CommROld)
	sealed, sealedErr := commcid.ReplicaCommitmentV1ToCID(r.CommRNew)
	unsealed, unsealedErr := commcid.DataCommitmentV1ToCID(r.CommDNew)
	if err := errors.Join(keyErr, sealedErr, unsealedErr); err != nil {
		return nil, err
	}
	return ffiselect.FFISelect.GenerateUpdateProofWithVanilla(ffiselect.WithLogCtx(ctx, "request", r.Label),
		abi.RegisteredUpdateProof(r.RegisteredProof), key, sealed, unsealed, r.VanillaProofs)
}

func (ffiselectProver) WindowPoSt(ctx context.Context, r outrigger.WindowPoSt) ([]byte, error) {
	proof, err := ffiselect.FFISelect.GenerateSinglePartitionWindowPoStWithVanilla(ffiselect.WithLogCtx(ctx, "request", r.Label),
		abi.RegisteredPoStProof(r.RegisteredProof), abi.ActorID(r.Miner), r.Randomness, r.VanillaProofs, uint(r.PartitionIndex))
	if err != nil || proof == nil {
		return nil, cmp.Or(err, errors.New("ffiselect returned no proof"))
	}
	return proof.ProofBytes, nil
}

func (ffiselectProver) WinningPoSt(ctx context.Context, r outrigger.WinningPoSt) ([]byte, error) {
	proofs, err := ffiselect.FFISelect.GenerateWinningPoStWithVanilla(ffiselect.WithLogCtx(ctx, "request", r.Label),
		abi.RegisteredPoStProof(r.RegisteredProof), abi.ActorID(r.Miner), r.Randomness, r.VanillaProofs)
	if err != nil || len(proofs) != 1 {
		return nil, cmp.Or(err, fmt.Errorf("ffiselect returned %d proofs", len(proofs)))
	}
	return proofs[0].ProofBytes, nil
}
