"""The chain's node, and what it says about Curio's miner."""

import json
import time
import urllib.request
from dataclasses import asdict, dataclass
from typing import Any

import parameters
from host import Failure, Host
from settings import Settings

Json = dict[str, Any]
# chain/genesis.go makes this miner.
MINER_NUMBER = 1059
MINER = f"t0{MINER_NUMBER}"
EPOCH_SECONDS = 4
PORT = 1234
# The miner actor's methods.
SUBMIT_WINDOWED_POST = 5
DISPUTE_WINDOWED_POST = 24
PROVE_COMMIT_SECTORS = 34
PROVE_REPLICA_UPDATES = 35


@dataclass
class Plan:
    # The miner starts with one full partition in each of so many deadlines, of which the first opens at epoch 61.
    partitions: int
    # How long ago the chain began. Until it has caught up, an epoch takes about a second.
    lag_seconds: int = 7200
    # The other miner's power over that of Curio's. With 40 Curio wins one epoch in nine, and with 16 one in four.
    rival_factor: int = 40
    # How long the other miner waits for a block that Curio has won, while the chain is catching up.
    patience_seconds: int = EPOCH_SECONDS + 1


@dataclass
class Deadline:
    index: int
    opens: int
    closes: int


@dataclass
class Executed:
    """A message to the miner that the chain has run."""

    message: Json
    arguments: Json
    exit_code: int
    # The epoch whose blocks have the receipt.
    epoch: int


class Chain:
    def __init__(self, host: Host, settings: Settings, plan: Plan) -> None:
        folder = host.new_folder("chain")
        self.sector_folder = folder / "sectors"
        keys = parameters.link(settings, parameters.KEYS, folder / "keys")
        environment = host.environment(FIL_PROOFS_PARAMETER_CACHE=keys, LOTUS_DISABLE_WATCHDOG=1, LOTUS_F3_ENABLED=0)
        host.start("chain", settings.chain, "serve", folder, json.dumps(asdict(plan)), environment=environment)
        token = folder / "token"
        self.token = host.wait("the chain is up", lambda: token.exists() and token.read_text() or None)
        self.genesis_time: int = self.call("ChainGetGenesis")["Blocks"][0]["Timestamp"]

    @property
    def api_info(self) -> str:
        return f"{self.token}:/ip4/127.0.0.1/tcp/{PORT}/http"

    def _post(self, path: str, method: str, *arguments: object) -> Any:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}).encode()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(f"http://127.0.0.1:{PORT}/{path}", body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                answer = json.load(response)
        except OSError as error:
            raise Failure(f"{method}: {error}") from None
        if "error" in answer:
            raise Failure(f"{method}: {answer['error']}")
        return answer["result"]

    def call(self, method: str, *arguments: object) -> Any:
        return self._post("rpc/v1", f"Filecoin.{method}", *arguments)

    def height(self) -> int:
        return int(self.call("ChainHead")["Height"])

    def time_of(self, epoch: int) -> int:
        return self.genesis_time + epoch * EPOCH_SECONDS

    def keeps_time(self) -> bool:
        return time.time() < self.time_of(self.height() + 1)

    def tipset(self, epoch: int | None = None) -> Json:
        """The last one up to the epoch, or the head."""
        found: Json = self.call("ChainHead") if epoch is None else self.call("ChainGetTipSetByHeight", epoch, None)
        return found

    def parent(self, tipset: Json) -> Json:
        found: Json = self.call("ChainGetTipSet", tipset["Blocks"][0]["Parents"])
        return found

    def has_run(self, epoch: int) -> bool:
        """The head's state is the outcome of its parents."""
        return self.height() > epoch and self.parent(self.tipset())["Height"] >= epoch

    def blocks(self, after: int = 0) -> list[int]:
        """The epochs that have a block of the miner's, oldest first."""
        epochs, tipset = [], self.tipset()
        while tipset["Height"] > after:
            if any(block["Miner"] == MINER for block in tipset["Blocks"]):
                epochs.append(tipset["Height"])
            tipset = self.parent(tipset)
        return epochs[::-1]

    def has_won(self, epoch: int) -> bool:
        return bool(self._post("devnet", "Devnet.HasWon", epoch))

    def objection(self, block: Json) -> str:
        """Why the node would refuse the block once its miner had signed it, or nothing."""
        return str(self._post("devnet", "Devnet.Objection", block))

    def deadline(self, index: int) -> Deadline:
        """The first time that this deadline opens."""
        info = self.call("StateMinerProvingDeadline", MINER, self.tipset(0)["Cids"])
        window = info["WPoStChallengeWindow"]
        opens = info["PeriodStart"] % info["WPoStProvingPeriod"] + index * window
        return Deadline(index, opens, opens + window)

    def sector(self, number: int) -> Json | None:
        info: Json | None = self.call("StateSectorGetInfo", MINER, number, None)
        return info

    def place(self, number: int) -> tuple[int, int]:
        """A sector's deadline and partition."""
        place = self.call("StateSectorPartition", MINER, number, None)
        return place["Deadline"], place["Partition"]

    def active_sectors(self) -> list[int]:
        return [sector["SectorNumber"] for sector in self.call("StateMinerActiveSectors", MINER, None) or []]

    def faulty_sectors(self) -> list[int]:
        return members(self.call("StateMinerFaults", MINER, None))

    def executed(self, method: int) -> list[Executed]:
        found = []
        for cid in self.call("StateListMessages", {"To": MINER}, self.tipset()["Cids"], 0) or []:
            message = self.call("ChainGetMessage", cid)
            if message["Method"] == method and (lookup := self.call("StateSearchMsg", None, cid, -1, False)):
                arguments = self.call("StateDecodeParams", MINER, method, message["Params"], None)
                found.append(Executed(message, arguments, lookup["Receipt"]["ExitCode"], lookup["Height"]))
        return found

    def rehearse(self, message: Json, tipset: Json) -> tuple[int, str]:
        """Runs a message on top of a tipset and keeps nothing. Returns its exit code and its error."""
        result = self.call("StateCall", message, tipset["Cids"])
        return result["MsgRct"]["ExitCode"], result["Error"]


def members(bitfield: list[int]) -> list[int]:
    """A bitfield's JSON has the lengths of its runs, beginning with one of zeros."""
    found, start = list[int](), 0
    for index, length in enumerate(bitfield):
        if index % 2:
            found += range(start, start + length)
        start += length
    return found
