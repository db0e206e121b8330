"""What the chain must show for each kind of proof. Each function waits for its evidence."""

import base64

from chain import (
    DISPUTE_WINDOWED_POST,
    MINER,
    PROVE_COMMIT_SECTORS,
    PROVE_REPLICA_UPDATES,
    SUBMIT_WINDOWED_POST,
    Chain,
    Executed,
)
from host import Host, require

G1_BYTES, G2_BYTES = 48, 96
ILLEGAL_ARGUMENT = 16
# A new sector goes to the first deadline with room. If that has just passed, it is 48 deadlines away.
MOST_EPOCHS_TO_WAIT = 400


def spoil(proof: bytes) -> bytes:
    """A proof is the points A, B and C. With A and C exchanged, it is still well formed."""
    a, b, c = proof[:G1_BYTES], proof[G1_BYTES : G1_BYTES + G2_BYTES], proof[G1_BYTES + G2_BYTES :]
    return c + b + a


class Verdicts:
    def __init__(self, host: Host, chain: Chain) -> None:
        self.host, self.chain = host, chain

    def mines(self, blocks: int = 3) -> None:
        """The node verifies a block's WinningPoSt before it takes the block."""
        since = self.chain.height()
        self.host.wait(f"WinningPoSt: {blocks} more blocks", lambda: len(self.chain.blocks(since)) >= blocks)

    def committed(self, sectors: list[int]) -> Executed:
        """The sectors came in one message, which is returned."""
        self.host.wait(f"PoRep: the chain has {sectors}", lambda: all(map(self.chain.sector, sectors)), 1200)
        commits = self._succeeded(PROVE_COMMIT_SECTORS)
        ours = [it for it in commits if sorted(s["SectorNumber"] for s in it.arguments["SectorActivations"]) == sectors]
        require(len(ours) == 1, f"{len(ours)} messages commit exactly the sectors {sectors}")
        return ours[0]

    def snapped(self, sector: int) -> Executed:
        def has_new_replica() -> bool:
            return bool((self.chain.sector(sector) or {}).get("SectorKeyCID"))

        self.host.wait(f"Snap: sector {sector} has a new replica", has_new_replica, 1200)
        updates = self._succeeded(PROVE_REPLICA_UPDATES)
        require(len(updates) == 1, f"{len(updates)} messages update a replica")
        return updates[0]

    def posted(self, index: int) -> None:
        """The deadline has closed with a valid proof, and the miner has no fault."""
        deadline = self.chain.deadline(index)
        is_near = deadline.closes - self.chain.height() < MOST_EPOCHS_TO_WAIT
        require(is_near, f"deadline {index} does not close until epoch {deadline.closes}")
        self.host.wait(f"deadline {index} has closed", lambda: self.chain.has_run(deadline.closes), 1200)
        faulty = self.chain.faulty_sectors()
        require(not faulty, f"the sectors {faulty} are faulty")
        posts = [it for it in self._succeeded(SUBMIT_WINDOWED_POST) if it.arguments["Deadline"] == index]
        require(len(posts) == 1, f"deadline {index} has {len(posts)} WindowPoSts")

        # The chain takes a WindowPoSt on trust, and verifies it only if it is disputed.
        first_post_of_deadline = bytes([0x82, index, 0])
        dispute = {"From": posts[0].message["From"], "To": MINER, "Value": "0", "Method": DISPUTE_WINDOWED_POST}
        dispute["Params"] = base64.b64encode(first_post_of_deadline).decode()
        code, error = self.chain.rehearse(dispute, self.chain.tipset())
        require("failed to dispute valid post" in error, f"a dispute of deadline {index} ends with {code}: {error}")
        self.host.say(f"WindowPoSt: the proof of deadline {index} withstands a dispute, and no sector is faulty")

    def refuses_wrong_proof(self, executed: Executed) -> None:
        """Runs the message again where it first could have run, as it is and then with another proof."""
        before = self.chain.parent(self.chain.parent(self.chain.tipset(executed.epoch)))
        code, error = self.chain.rehearse(executed.message, before)
        require(code == 0, f"the message cannot be run again: {error}")

        proof = base64.b64decode(executed.arguments["SectorProofs"][0])
        forged = base64.b64decode(executed.message["Params"]).replace(proof, spoil(proof))
        code, error = self.chain.rehearse(executed.message | {"Params": base64.b64encode(forged).decode()}, before)
        require(code == ILLEGAL_ARGUMENT, f"with a wrong proof the message ends with {code}: {error}")
        self.host.say(f"with a wrong proof, the chain refuses the same message with exit code {code}")

    def refuses_wrong_block(self) -> None:
        """Has the miner's first block checked again, as it is and then with another proof."""
        [block] = (it for it in self.chain.tipset(self.chain.blocks()[0])["Blocks"] if it["Miner"] == MINER)
        objection = self.chain.objection(block)
        require(not objection, f"the block cannot be checked again: {objection}")

        [post] = block["WinPoStProof"]
        forged = post | {"ProofBytes": base64.b64encode(spoil(base64.b64decode(post["ProofBytes"]))).decode()}
        objection = self.chain.objection(block | {"WinPoStProof": [forged]})
        require("winning post was invalid" in objection, f"with a wrong proof the block gets this: {objection!r}")
        self.host.say("with a wrong proof, the chain refuses the same block")

    def _succeeded(self, method: int) -> list[Executed]:
        messages = self.chain.executed(method)
        codes = [it.exit_code for it in messages]
        require(not any(codes), f"the miner's messages of method {method} ended with {codes}")
        return messages
