package main

import (
	"bytes"
	"context"
	"log"
	"time"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/crypto"
	"github.com/filecoin-project/go-state-types/proof"

	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/build/buildconstants"
	"github.com/filecoin-project/lotus/chain/gen"
	gengenesis "github.com/filecoin-project/lotus/chain/gen/genesis"
	"github.com/filecoin-project/lotus/chain/proofs"
	"github.com/filecoin-project/lotus/chain/rand"
	"github.com/filecoin-project/lotus/chain/types"
)

// catchUpPause is the least time for an epoch. It is below the second at which Curio looks for a new head, so that
// Curio does not take the epoch for a null round.
const catchUpPause = 750 * time.Millisecond

// sparingRival verifies every proof but the rival's WinningPoSts. It has no sectors to prove, and so needs no cores.
type sparingRival struct {
	proofs.Verifier
}

func (v sparingRival) VerifyWinningPoSt(ctx context.Context, info proof.WinningPoStVerifyInfo) (bool, error) {
	if info.Prover == gengenesis.MinerStart {
		return true, nil
	}
	return v.Verifier.VerifyWinningPoSt(ctx, info)
}

// rival stands in for the rest of the network. It moves the chain on whatever Curio does, so a late block is lost.
type rival struct {
	node    api.FullNode
	genesis *types.TipSet
	// patience is how long it waits for a block that Curio has won, while the chain is catching up.
	patience time.Duration
}

func (r rival) timeOf(epoch abi.ChainEpoch) time.Time {
	return time.Unix(int64(r.genesis.MinTimestamp())+int64(epoch)*int64(buildconstants.BlockDelaySecs), 0)
}

// mine returns only if it fails.
func (r rival) mine(ctx context.Context) error {
	propagation := time.Duration(buildconstants.PropagationDelaySecs) * time.Second
	for epoch := abi.ChainEpoch(1); ; epoch++ {
		time.Sleep(max(catchUpPause, time.Until(r.timeOf(epoch-1).Add(propagation))))
		parents, err := r.node.ChainHead(ctx)
		if err != nil {
			return err
		}
		epoch = max(epoch, parents.Height()+1)
		if err := r.mineEpoch(ctx, epoch, parents); err != nil {
			return err
		}
	}
}

func (r rival) mineEpoch(ctx context.Context, epoch abi.ChainEpoch, parents *types.TipSet) error {
	if time.Now().After(r.timeOf(epoch)) {
		// A second block would come too late for Curio to build on both.
		if hasBlock, err := r.letCurioGoFirst(ctx, epoch, parents); err != nil || hasBlock {
			return err
		}
	}
	won, err := elect(ctx, r.node, rivalMiner, epoch, parents)
	if err != nil || won == nil {
		return err
	}
	block, err := r.makeBlock(ctx, epoch, parents, won)
	if err != nil {
		return err
	}
	time.Sleep(time.Until(r.timeOf(epoch)))
	if err := r.node.SyncSubmitBlock(ctx, block); err != nil {
		// A node without peers cannot follow a fork, so the next block goes on whichever side it has kept.
		log.Printf("the rival's block for epoch %d is refused: %v", epoch, err)
	}
	return nil
}

func (r rival) letCurioGoFirst(ctx context.Context, epoch abi.ChainEpoch, parents *types.TipSet) (hasBlock bool, _ error) {
	won, err := elect(ctx, r.node, curiosMiner, epoch, parents)
	if err != nil || won == nil {
		return false, err
	}
	for began := time.Now(); time.Since(began) < r.patience; time.Sleep(catchUpPause / 10) {
		if head, err := r.node.ChainHead(ctx); err != nil || head.Height() >= epoch {
			return err == nil, err
		}
	}
	return false, nil
}

func (r rival) makeBlock(ctx context.Context, epoch abi.ChainEpoch, parents *types.TipSet, won *win) (*types.BlockMsg, error) {
	var entropy bytes.Buffer
	if err := rivalMiner.MarshalCBOR(&entropy); err != nil {
		return nil, err
	}
	entropy.Write(parents.MinTicket().VRFProof)
	drawn, err := rand.DrawRandomnessFromBase(won.beacon.Data, crypto.DomainSeparationTag_TicketProduction,
		epoch-buildconstants.TicketRandomnessLookback, entropy.Bytes())
	if err != nil {
		return nil, err
	}
	signed, err := gen.ComputeVRF(ctx, r.node.WalletSign, won.info.WorkerKey, drawn)
	if err != nil {
		return nil, err
	}
	ticket := &types.Ticket{VRFProof: signed}
	messages, err := r.node.MpoolSelect(ctx, parents.Key(), ticket.Quality())
	if err != nil {
		return nil, err
	}
	return r.node.MinerCreateBlock(ctx, &api.BlockTemplate{
		Miner:            rivalMiner,
		Parents:          parents.Key(),
		Ticket:           ticket,
		Eproof:           won.proof,
		BeaconValues:     won.info.BeaconEntries,
		Messages:         messages,
		Epoch:            epoch,
		Timestamp:        uint64(r.timeOf(epoch).Unix()),
		WinningPoStProof: []proof.PoStProof{{PoStProof: abi.RegisteredPoStProof_StackedDrgWinning2KiBV1}},
	})
}
