package main

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/network"

	"github.com/filecoin-project/lotus/blockstore"
	"github.com/filecoin-project/lotus/chain/gen"
	gengenesis "github.com/filecoin-project/lotus/chain/gen/genesis"
	"github.com/filecoin-project/lotus/chain/types"
	"github.com/filecoin-project/lotus/chain/vm"
	"github.com/filecoin-project/lotus/cmd/lotus-seed/seed"
	"github.com/filecoin-project/lotus/genesis"
	"github.com/filecoin-project/lotus/journal"
	"github.com/filecoin-project/lotus/node/modules"
	"github.com/filecoin-project/lotus/node/modules/dtypes"
	modtest "github.com/filecoin-project/lotus/node/modules/testing"
)

const (
	networkVersion     = network.Version28
	sectorsInPartition = 2
	// minersBefore makes Curio's miner t01059. A miner's proving period follows from its address, and this one's begins
	// at epoch 61, the soonest at which a deadline can have sectors from the genesis.
	minersBefore = 59
)

var rivalMiner, curiosMiner = gengenesis.MinerAddress(0), gengenesis.MinerAddress(minersBefore)

// newTemplate seals the sectors of Curio's miner into folder/sectors. It also returns the keys of the miners' workers.
func newTemplate(folder string, chosen plan) (template genesis.Template, workers []*types.KeyInfo, _ error) {
	template = genesis.Template{
		NetworkVersion:   networkVersion,
		NetworkName:      "localnet-outrigger",
		Timestamp:        1,
		VerifregRootKey:  gen.DefaultVerifregRootkeyActor,
		RemainderAccount: gen.DefaultRemainderAccountActor,
	}
	curios := chosen.Partitions * sectorsInPartition
	sectors := map[address.Address]int{curiosMiner: curios, rivalMiner: curios * chosen.RivalFactor}
	for index := range uint64(minersBefore + 1) {
		id := gengenesis.MinerAddress(index)
		subfolder, isFake := "fake-sectors", id != curiosMiner
		if !isFake {
			subfolder = "sectors"
		}
		miner, worker, err := seed.PreSeal(id, abi.RegisteredSealProof_StackedDrg2KiBV1_1, 0, sectors[id],
			filepath.Join(folder, subfolder), []byte("outrigger"), nil, isFake)
		if err != nil {
			return template, nil, err
		}
		workers = append(workers, worker)
		template.Miners = append(template.Miners, *miner)
		template.Accounts = append(template.Accounts, genesis.Actor{
			Type:    genesis.TAccount,
			Balance: types.FromFil(5_000_000),
			Meta:    (&genesis.AccountMeta{Owner: miner.Owner}).ActorMeta(),
		})
	}
	return template, workers, nil
}

// laggingGenesis dates the genesis block lag before the time at which the node is about to serve.
func laggingGenesis(template genesis.Template, lag time.Duration) any {
	return func(store dtypes.ChainBlockstore, syscalls vm.SyscallBuilder, log journal.Journal) (modules.Genesis, error) {
		// A rehearsal has the FVM compile the actors, which takes the longer the slower the machine is.
		if _, err := gengenesis.MakeGenesisBlock(context.Background(), log, blockstore.NewMemorySync(), syscalls, template); err != nil {
			return nil, err
		}
		template.Timestamp = uint64(time.Now().Add(-lag).Unix())
		return modtest.MakeGenesisMem(io.Discard, template)(store, syscalls, log), nil
	}
}
