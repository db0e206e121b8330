package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	mocknet "github.com/libp2p/go-libp2p/p2p/net/mock"

	"github.com/filecoin-project/go-jsonrpc"

	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/v2api"
	"github.com/filecoin-project/lotus/build"
	"github.com/filecoin-project/lotus/chain/proofs"
	proofsffi "github.com/filecoin-project/lotus/chain/proofs/ffi"
	"github.com/filecoin-project/lotus/chain/stmgr"
	"github.com/filecoin-project/lotus/node"
	"github.com/filecoin-project/lotus/node/modules"
	"github.com/filecoin-project/lotus/node/modules/dtypes"
	"github.com/filecoin-project/lotus/node/repo"
)

const listenAddress = "127.0.0.1:1234"

// serve runs the node until the process is killed. folder/token appears once it listens.
func serve(folder string, chosen plan) error {
	if build.InsecurePoStValidation {
		return errors.New("this was built with the debug tag, with which Lotus verifies no WinningPoSt")
	}
	template, workers, err := newTemplate(folder, chosen)
	if err != nil {
		return err
	}

	ctx := context.Background()
	api.RunningNodeType = api.NodeFull
	var full api.FullNode
	var fullV2 v2api.FullNode
	_, err = node.New(ctx,
		node.FullAPI(&full), node.FullAPIv2(&fullV2), node.Base(), node.Repo(repo.NewMemory(nil)),
		node.MockHost(mocknet.New()), node.Test(),
		node.Override(new(dtypes.Bootstrapper), dtypes.Bootstrapper(true)),
		node.Override(new(dtypes.DrandBootstrap), dtypes.DrandBootstrap{}),
		node.Override(new(proofs.Verifier), sparingRival{proofsffi.ProofVerifier}),
		node.Override(new(stmgr.UpgradeSchedule), stmgr.UpgradeSchedule{{Network: networkVersion, Height: -1}}),
		node.Override(new(modules.Genesis), laggingGenesis(template, time.Duration(chosen.LagSeconds)*time.Second)),
	)
	if err != nil {
		return err
	}
	for _, worker := range workers {
		if _, err := full.WalletImport(ctx, worker); err != nil {
			return err
		}
	}
	genesis, err := full.ChainGetGenesis(ctx)
	if err != nil {
		return err
	}
	token, err := full.AuthNew(ctx, api.AllPermissions)
	if err != nil {
		return err
	}

	lotus, err := node.FullNodeHandler(full, fullV2, true)
	if err != nil {
		return err
	}
	ours := jsonrpc.NewServer()
	ours.Register("Devnet", &questions{full})
	routes := http.NewServeMux()
	routes.Handle("/", lotus)
	routes.Handle("/devnet", ours)

	listener, err := net.Listen("tcp", listenAddress)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(folder, "token"), token, 0o600); err != nil {
		return err
	}
	failed := make(chan error)
	go func() { failed <- http.Serve(listener, routes) }()
	go func() { failed <- rival{full, genesis, time.Duration(chosen.PatienceSeconds) * time.Second}.mine(ctx) }()
	return <-failed
}
