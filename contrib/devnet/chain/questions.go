package main

import (
	"context"

	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/chain/types"
)

// questions are the test's own methods, for what Lotus's cannot tell it.
type questions struct {
	node api.FullNode
}

// HasWon says whether Curio's miner was elected for an epoch that has passed. A lost block leaves no trace of that.
func (q *questions) HasWon(ctx context.Context, epoch abi.ChainEpoch) (bool, error) {
	parents, err := q.node.ChainGetTipSetByHeight(ctx, epoch-1, types.EmptyTSK)
	if err != nil {
		return false, err
	}
	won, err := elect(ctx, q.node, curiosMiner, epoch, parents)
	return won != nil, err
}

// Objection signs a block again, without its messages, and returns why the node would refuse it, if it would. The block
// is not submitted, since the node would refuse any second block for an epoch.
func (q *questions) Objection(ctx context.Context, header types.BlockHeader) (string, error) {
	block, err := q.node.MinerCreateBlock(ctx, &api.BlockTemplate{
		Miner:            header.Miner,
		Parents:          types.NewTipSetKey(header.Parents...),
		Ticket:           header.Ticket,
		Eproof:           header.ElectionProof,
		BeaconValues:     header.BeaconEntries,
		Epoch:            header.Height,
		Timestamp:        header.Timestamp,
		WinningPoStProof: header.WinPoStProof,
	})
	if err != nil {
		return "", err
	}
	stored, err := block.Header.ToStorageBlock()
	if err != nil {
		return "", err
	}
	if err := q.node.ChainPutObj(ctx, stored); err != nil {
		return "", err
	}
	if _, err := q.node.SyncValidateTipset(ctx, types.NewTipSetKey(stored.Cid())); err != nil {
		return err.Error(), nil
	}
	return "", nil
}
