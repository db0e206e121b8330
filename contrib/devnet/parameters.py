"""The test parameters, and each program's view of the parameter files."""

import shutil
from pathlib import Path

from host import output_of
from settings import Settings

CIRCUITS = ("winning-2k", "wpost-2k", "snap-2k", "porep-2k")
AGGREGATION_KEY = "v28-fil-inner-product-v1.srs"
# What verifying and aggregating need. A program with only these cannot prove.
KEYS = (".vk", ".srs")
EVERYTHING = (*KEYS, ".params")


def make_missing(settings: Settings) -> None:
    """Each circuit has a folder, which gets its name once it is whole."""
    for circuit in CIRCUITS:
        if not (folder := settings.params / circuit).exists():
            print(f"making test parameters in {folder}", flush=True)
            partial = settings.params / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            output_of(settings.outrigger, "dev", "params", "--circuit", circuit, "--out", partial, seconds=3600)
            partial.rename(folder)
    if not (key := settings.params / AGGREGATION_KEY).exists():
        output_of(settings.chain, "srs", key)


def link(settings: Settings, suffixes: tuple[str, ...], folder: Path) -> Path:
    """Fills a new folder with links, since Curio deletes a file whose digest it does not know."""
    folder.mkdir()
    for source in (settings.params, *(settings.params / circuit for circuit in CIRCUITS)):
        for file in source.glob("v28-*"):
            if file.suffix in suffixes:
                (folder / file.name).symlink_to(file)
    return folder
