"""The scenarios. No node has a .params file unless it is to fall back, so only a daemon can have made a proof."""

import signal
from collections.abc import Callable
from dataclasses import dataclass

import parameters
import snap
from chain import EPOCH_SECONDS, Chain, Plan
from cluster import Cluster
from daemon import Daemon
from host import Host, require
from restarts import POREP_KILLS, Restarts
from settings import Settings
from verdicts import Verdicts

# A new sector goes to the first deadline that has room. These put that off until a slow machine has sealed it.
FOR_SEALING = Plan(partitions=3)
STACKED_DRG_2KIB_SYNTHETIC = 10
MAINNET_EPOCH_SECONDS = 30


def patched(host: Host, settings: Settings) -> None:
    """Patched Curio mines, seals, proves WindowPoSt and snaps. The chain refuses wrong proofs"""
    daemon = Daemon(host, settings).start()
    cluster = Cluster(host, settings, settings.curio, FOR_SEALING)
    cluster.start_node("post,seal,upgrade", CURIO_OUTRIGGER_ADDRESS=daemon.address)
    prove_every_kind(host, cluster)


def stock(host: Host, settings: Settings) -> None:
    """The same through stock Curio's [Cuzk]"""
    daemon = Daemon(host, settings).start()
    cluster = Cluster(host, settings, settings.stock_curio, FOR_SEALING)
    cluster.add_layer("cuzk", f'[Cuzk]\nAddress = "{daemon.address}"')
    cluster.start_node("post,seal,upgrade,cuzk")
    prove_every_kind(host, cluster)


def prove_every_kind(host: Host, cluster: Cluster) -> None:
    chain, verdicts = cluster.chain, Verdicts(host, cluster.chain)
    [sector] = cluster.seal()
    verdicts.mines()
    verdicts.refuses_wrong_block()
    verdicts.refuses_wrong_proof(verdicts.committed([sector]))

    deadline, _ = chain.place(sector)
    verdicts.posted(deadline)
    require(sector in chain.active_sectors(), f"sector {sector} has no power after its deadline")

    snap.start(cluster, sector)
    verdicts.refuses_wrong_proof(verdicts.snapped(sector))


def fallback(host: Host, settings: Settings) -> None:
    """With no daemon, ffiselect makes both PoSts. A daemon that appears takes over"""
    daemon = Daemon(host, settings)
    cluster = Cluster(host, settings, settings.curio, Plan(partitions=4, patience_seconds=MAINNET_EPOCH_SECONDS))
    # On two cores, ffiselect takes longer over a WinningPoSt than a devnet's epoch lasts.
    cluster.database.postdate_mining_tasks(MAINNET_EPOCH_SECONDS - EPOCH_SECONDS)
    chain, verdicts = cluster.chain, Verdicts(host, cluster.chain)
    node = cluster.start_node(
        "post",
        parameters.EVERYTHING,
        CURIO_OUTRIGGER_ADDRESS=daemon.address,
        CURIO_OUTRIGGER_FALLBACK="true",
        TRUST_PARAMS=int(not settings.is_mainnet),
    )
    verdicts.mines()
    verdicts.posted(0)
    require(node.fallbacks("winning") and node.fallbacks("wpost"), "Curio's metrics have not counted the fallbacks")

    daemon.start()
    host.wait("the daemon has made a WinningPoSt", lambda: daemon.proved("winning"))
    unopened = next(index for index in range(48) if chain.deadline(index).opens > chain.height())
    before = node.fallbacks("winning"), node.fallbacks("wpost")
    verdicts.mines()
    verdicts.posted(unopened)
    require(daemon.proved("wpost"), "the daemon has made no WindowPoSt")
    after = node.fallbacks("winning"), node.fallbacks("wpost")
    require(after == before, f"the fallbacks of WinningPoSt and WindowPoSt went from {before} to {after}")


def handover(host: Host, settings: Settings) -> None:
    """Of two nodes, the one that has claimed a partition loses its daemon for good. The other proves it"""
    daemons = [Daemon(host, settings, f"daemon-{index}").start() for index in range(2)]
    # The chain has caught up by about epoch 40.
    cluster = Cluster(host, settings, settings.curio, Plan(partitions=1, lag_seconds=120))
    nodes = [cluster.start_node("post", CURIO_OUTRIGGER_ADDRESS=daemon.address).address for daemon in daemons]
    with cluster.database.holding_partitions():
        host.wait("the chain keeps time", cluster.chain.keeps_time)
        owner = host.wait("a node has claimed the partition", cluster.database.partition_owner)
        daemons[nodes.index(owner)].stop(signal.SIGKILL)
        host.say(f"the daemon of {owner} is killed")

    Verdicts(host, cluster.chain).posted(0)
    provers = cluster.database.partition_provers()
    require(provers == [node for node in nodes if node != owner], f"the partition was proved by {provers}")


def restarts(host: Host, settings: Settings) -> None:
    """The daemon restarts throughout. No sector or partition is lost, nor a block that it was ready for"""
    daemon = Daemon(host, settings).start()
    cluster = Cluster(host, settings, settings.curio, Plan(partitions=1, lag_seconds=0, rival_factor=16))
    chain, verdicts = cluster.chain, Verdicts(host, cluster.chain)
    [sector] = cluster.seal()
    cluster.start_node("post,seal", CURIO_OUTRIGGER_ADDRESS=daemon.address)

    restarting = Restarts(daemon)
    with cluster.database.holding_partitions():
        restarting.go_on_until("the node has claimed the partition", cluster.database.partition_owner)
        restarting.stop(signal.SIGKILL, seconds=5)
    restarting.go_on_until("the sector is sealed", lambda: chain.sector(sector))
    restarting.go_on_until("the deadline has passed", lambda: chain.has_run(chain.deadline(0).closes))

    require(restarting.killed_poreps == POREP_KILLS, f"{restarting.killed_poreps} kills fell within a PoRep")
    verdicts.committed([sector])
    verdicts.posted(0)
    require_blocks_while_ready(host, chain, restarting)


def require_blocks_while_ready(host: Host, chain: Chain, restarting: Restarts) -> None:
    """A block is made in the epoch before its timestamp, and the node takes a second to see that a daemon is ready."""
    height = chain.height() - 1
    blocks = [epoch for epoch in chain.blocks() if epoch <= height]
    won = [epoch for epoch in range(1, height + 1) if chain.has_won(epoch)]
    require(set(blocks) <= set(won), f"the chain has blocks at {blocks}, but says that the miner won {won}")
    due = [it for it in won if restarting.was_ready(chain.time_of(it) - EPOCH_SECONDS - 1, chain.time_of(it))]
    require(len(due) >= 5, f"only the epochs {due} were won while the daemon was ready")
    behind = [it for it in due if restarting.had_porep(chain.time_of(it) - EPOCH_SECONDS, chain.time_of(it))]
    require(bool(behind), "no epoch was won while the daemon had a PoRep")
    lost = sorted(set(due) - set(blocks))
    require(not lost, f"the epochs {lost} were won while the daemon was ready, and have no block")
    host.say(
        f"WinningPoSt: in {len(restarting.lives)} restarts, {len(won)} epochs were won and {len(blocks)} have a block, "
        f"among them all {len(due)} for which the daemon was ready, {len(behind)} of those behind a PoRep"
    )


def batch(host: Host, settings: Settings) -> None:
    """Four sectors with synthetic PoReps, in one aggregated commit"""
    daemon = Daemon(host, settings).start()
    cluster = Cluster(host, settings, settings.curio, Plan(partitions=1))
    cluster.add_layer("batch", '[Batching.Commit]\nMaxBatch = 4\nTimeout = "1h"')
    cluster.start_node("post,seal,batch", CURIO_OUTRIGGER_ADDRESS=daemon.address)
    sectors = cluster.seal(4, "--synthetic")

    commit = Verdicts(host, cluster.chain).committed(sectors).arguments
    require(commit["AggregateProof"] and not commit["SectorProofs"], "the four proofs were not aggregated")
    types = {(cluster.chain.sector(sector) or {})["SealProof"] for sector in sectors}
    require(types == {STACKED_DRG_2KIB_SYNTHETIC}, f"the sectors have the proof types {types}")
    host.say("the four proofs were synthetic, and came as one aggregate")


@dataclass
class Scenario:
    play: Callable[[Host, Settings], None]
    curio_variable: str = "DEVNET_CURIO"


SCENARIOS = {
    scenario.play.__name__: scenario
    for scenario in (
        Scenario(patched),
        Scenario(stock, "DEVNET_STOCK_CURIO"),
        Scenario(fallback),
        Scenario(handover),
        Scenario(restarts),
        Scenario(batch),
    )
}
