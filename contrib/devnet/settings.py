"""What the environment says about the programs and the parameters."""

import os
from dataclasses import dataclass
from pathlib import Path

VARIABLES = {
    "DEVNET_CHAIN": "the program in contrib/devnet/chain",
    "DEVNET_CURIO": "Curio with the patch",
    "DEVNET_STOCK_CURIO": "Curio without the patch",
    "DEVNET_PARAMS": "a folder with mainnet's 2 KiB files [default: test parameters, kept in target/devnet]",
    "OUTRIGGER_BINARY": "the daemon [default: target/release/outrigger]",
}


@dataclass(frozen=True)
class Settings:
    chain: Path
    curio: Path
    stock_curio: Path
    outrigger: Path
    params: Path
    is_mainnet: bool

    @staticmethod
    def from_environment(target: Path) -> "Settings":
        def path(variable: str, default: Path = Path()) -> Path:
            return Path(os.environ.get(variable) or default).resolve()

        return Settings(
            chain=path("DEVNET_CHAIN"),
            curio=path("DEVNET_CURIO"),
            stock_curio=path("DEVNET_STOCK_CURIO"),
            outrigger=path("OUTRIGGER_BINARY", target / "release/outrigger"),
            params=path("DEVNET_PARAMS", target / "devnet"),
            is_mainnet=bool(os.environ.get("DEVNET_PARAMS")),
        )
