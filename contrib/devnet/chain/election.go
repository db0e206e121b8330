package main

import (
	"context"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/chain/gen"
	"github.com/filecoin-project/lotus/chain/types"
)

// win is a miner's right to a block.
type win struct {
	info   *api.MiningBaseInfo
	beacon types.BeaconEntry
	proof  *types.ElectionProof
}

// elect returns nil if the miner has not won the epoch.
func elect(ctx context.Context, node api.FullNode, miner address.Address, epoch abi.ChainEpoch, parents *types.TipSet) (*win, error) {
	info, err := node.MinerGetBaseInfo(ctx, miner, epoch, parents.Key())
	if err != nil || info == nil || !info.EligibleForMining {
		return nil, err
	}
	beacon := info.PrevBeaconEntry
	if count := len(info.BeaconEntries); count > 0 {
		beacon = info.BeaconEntries[count-1]
	}
	proof, err := gen.IsRoundWinner(ctx, epoch, miner, beacon, info, node)
	if err != nil || proof == nil {
		return nil, err
	}
	return &win{info, beacon, proof}, nil
}
