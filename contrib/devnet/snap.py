"""Starts a snap by writing its deal into Curio's database, since the devnet has no market."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from chain import MINER_NUMBER
from cluster import PIECE_SERVER, Cluster

SECTOR_SIZE = 2048
# Filecoin stores 254 bits of a piece in each node of 32 bytes.
NODE_BITS = 254
NODES = SECTOR_SIZE // 32
PIECE = hashlib.shake_128(b"outrigger").digest(NODES * NODE_BITS // 8)
# Version 1, fil-commitment-unsealed, sha2-256-trunc254-padded, and 32 bytes.
PIECE_CID_PREFIX = bytes.fromhex("01 81e203 9220 20")
STACKED_DRG_2KIB_UPDATE = 0
# The deal's term only has to lie within the sector's.
START_EPOCH, END_EPOCH = 10_000, 600_000


def piece_cid(piece: bytes) -> str:
    def node(bits: int) -> bytes:
        return (bits % (1 << NODE_BITS)).to_bytes(32, "little")

    def parent(left: bytes, right: bytes) -> bytes:
        return node(int.from_bytes(hashlib.sha256(left + right).digest(), "little"))

    bits = int.from_bytes(piece, "little")
    level = [node(bits >> NODE_BITS * index) for index in range(NODES)]
    while len(level) > 1:
        level = list(map(parent, level[::2], level[1::2]))
    return "b" + base64.b32encode(PIECE_CID_PREFIX + level[0]).decode().lower().rstrip("=")


class PieceHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(PIECE)))
        self.end_headers()
        self.wfile.write(PIECE)

    def log_message(self, format: str, *arguments: object) -> None:
        """Keeps requests out of the scenario's output."""


def start(cluster: Cluster, sector: int) -> None:
    threading.Thread(target=HTTPServer(PIECE_SERVER, PieceHandler).serve_forever, daemon=True).start()
    cid, url = piece_cid(PIECE), f"http://{PIECE_SERVER[0]}:{PIECE_SERVER[1]}/piece"
    manifest = json.dumps({"CID": {"/": cid}, "Size": SECTOR_SIZE, "VerifiedAllocationKey": None, "Notify": None})
    # Curio would look the sector's place up by itself, but only every few hours.
    deadline, partition = cluster.chain.place(sector)
    cluster.database.query(
        f"""UPDATE sectors_meta SET deadline = {deadline}, partition = {partition} WHERE sector_num = {sector};
            INSERT INTO sectors_snap_pipeline (sp_id, sector_number, upgrade_proof)
            VALUES ({MINER_NUMBER}, {sector}, {STACKED_DRG_2KIB_UPDATE});
            INSERT INTO sectors_snap_initial_pieces (
                sp_id, sector_number, created_at, piece_index, piece_cid, piece_size, data_url, data_raw_size,
                data_delete_on_finalize, direct_start_epoch, direct_end_epoch, direct_piece_activation_manifest)
            VALUES ({MINER_NUMBER}, {sector}, now(), 0, '{cid}', {SECTOR_SIZE}, '{url}', {len(PIECE)},
                true, {START_EPOCH}, {END_EPOCH}, '{manifest}')"""
    )
