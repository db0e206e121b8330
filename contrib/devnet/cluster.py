"""A Curio cluster for the chain's miner."""

import json
import re
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

import parameters
from chain import MINER, Chain, Plan
from database import PORT, Database
from host import Failure, Host, output_of
from settings import Settings

PIECE_SERVER = ("127.0.0.1", 8099)
FIRST_NODE_PORT = 12300
# Every node has this layer.
DEVNET_LAYER = f"""
[Subsystems]
EnableDBAnalyze = false
[Batching]
PreCommit.Timeout = "1s"
Commit.Timeout = "1s"
Update.Timeout = "1s"
[Ingest]
SSRFAllowedHosts = ["{PIECE_SERVER[0]}:{PIECE_SERVER[1]}"]
[Market.StorageMarketConfig.IPNI]
Disable = true
ServiceURL = []
DirectAnnounceURLs = []
"""


@dataclass
class Node:
    address: str

    def metrics(self) -> str | None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}/debug/metrics") as response:
                return str(response.read().decode())
        except OSError:
            return None

    def fallbacks(self, kind: str) -> int:
        line = re.search(rf'^curio_outrigger_fallbacks_total{{kind="{kind}"}} (\d+)$', self.metrics() or "", re.M)
        if not line:
            raise Failure(f"Curio's metrics do not count fallbacks of the kind {kind}")
        return int(line[1])


class Cluster:
    def __init__(self, host: Host, settings: Settings, curio: Path, plan: Plan) -> None:
        """Starts the database and the chain, and no node."""
        self.host, self.settings, self.curio = host, settings, curio
        self.nodes: list[Node] = []
        self.database = Database(host)
        self.variables: dict[str, object] = {
            "CURIO_DB_HOST": "127.0.0.1",
            "CURIO_DB_PORT": PORT,
            "CURIO_DB_LOAD_BALANCE": "false",
            "CURIO_DISABLE_F3": 1,
            # Nothing listens there, so Curio's download of parameters fails at once.
            "IPFS_GATEWAY": "http://127.0.0.1:9/",
            "GOLOG_LOG_LEVEL": "info",
        }
        # This makes the schema, which takes a while, before the chain's clock starts.
        self.command("config", "list")
        self.chain = Chain(host, settings, plan)
        self.variables["FULLNODE_API_INFO"] = self.chain.api_info
        self.command("config", "new-cluster", MINER)
        self.add_layer("devnet", DEVNET_LAYER)
        self.store = host.new_folder("store")
        description = {"ID": str(uuid.uuid4()), "Weight": 10, "CanSeal": True, "CanStore": True}
        (self.store / "sectorstore.json").write_text(json.dumps(description))

    def command(self, *arguments: object) -> str:
        return output_of(self.curio, *arguments, environment=self.host.environment(**self.variables))

    def add_layer(self, title: str, text: str) -> None:
        (file := self.host.folder / f"{title}.toml").write_text(text)
        self.command("config", "set", "--title", title, file)

    def start_node(self, layers: str, files: tuple[str, ...] = parameters.KEYS, **variables: object) -> Node:
        """`files` are the suffixes of the parameter files that the node gets. All nodes share the sectors' folders."""
        name, node = f"curio-{len(self.nodes)}", Node(f"127.0.0.1:{FIRST_NODE_PORT + len(self.nodes)}")
        self.nodes.append(node)
        repo = self.host.new_folder(name)
        paths = [{"Path": str(path)} for path in (self.store, self.chain.sector_folder)]
        (repo / "storage.json").write_text(json.dumps({"StoragePaths": paths}))
        params = parameters.link(self.settings, files, repo / "params")
        environment = self.host.environment(
            CURIO_REPO_PATH=repo, FIL_PROOFS_PARAMETER_CACHE=params, **self.variables, **variables
        )
        run = ("run", "--nosync", "--listen", node.address, "--layers", f"devnet,{layers}")
        self.host.start(name, self.curio, *run, environment=environment)
        self.host.wait(f"{name} is up", node.metrics)
        return node

    def seal(self, count: int = 1, *flags: str) -> list[int]:
        """Returns the numbers of the new sectors."""
        lines = self.command("seal", "start", "--now", "--cc", "--actor", MINER, "--count", count, *flags).split()
        return [int(line) for line in lines[-count:]]
