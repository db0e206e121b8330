"""Tests the benchmark with small circuits on the CPU, and with a fake driver. OUTRIGGER_BINARY names the program."""

import asyncio
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import unittest
from collections import Counter
from pathlib import Path

import disk
from rig import MIB, Card, memory_cgroup, parent_cgroup
from rows import GIB, File, Place, Rig, Run
from steps import Failure, command
from stock import Stock

HERE = Path(__file__).resolve().parent
BINARY = Path(os.environ.get("OUTRIGGER_BINARY", HERE.parents[1] / "target/release/outrigger")).resolve()


def temporary(test: unittest.TestCase, parent: Path | None = None) -> Path:
    return Path(test.enterContext(tempfile.TemporaryDirectory(dir=parent)))


class Holder(unittest.IsolatedAsyncioTestCase):
    def setUp(self) -> None:
        library = temporary(self, BINARY.parent) / "libcuda.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "fake_libcuda.c"], check=True)
        self.card = Card(str(library))
        self.ours, self.others = (ctypes.c_size_t.in_dll(self.card.cuda, name) for name in ("ours", "others"))

    async def test_it_waits_for_a_dying_worker_and_leaves_what_is_meant(self) -> None:
        self.others.value = 20 * GIB
        asyncio.get_running_loop().call_later(0.2, setattr, self.others, "value", 0)
        async with self.card.leaving(7.5) as held:
            self.assertEqual((self.others.value, self.ours.value), (0, held))
            self.assertAlmostEqual(80 * GIB - held, 7.5 * GIB, delta=2 * MIB)
        self.assertEqual(self.ours.value, 0)

    async def test_a_card_that_is_too_small_is_refused(self) -> None:
        with self.assertRaisesRegex(Failure, "are free, not 90"):
            async with self.card.leaving(90):
                pass
        self.assertEqual(self.ours.value, 0)

    async def test_vram_that_comes_back_during_a_run_fails_it(self) -> None:
        self.others.value = GIB // 2
        with self.assertRaisesRegex(Failure, "had 23.50 GiB"):
            async with self.card.leaving(23):
                self.others.value = 0


class Host(unittest.IsolatedAsyncioTestCase):
    async def test_a_cgroup_limits_what_joins_it_and_is_removed(self) -> None:
        try:
            async with memory_cgroup(1):
                pass
        except (Failure, OSError) as error:
            self.skipTest(f"no cgroup can be made: {error}")
        async with memory_cgroup(1 / 8) as cgroup:
            await command(*cgroup.launcher(), sys.executable, "-c", "b'x' * (32 << 20)")
            self.assertGreaterEqual(cgroup.peak_bytes() or 32 * MIB, 32 * MIB)
            with self.assertRaisesRegex(Failure, "ended with -9"):
                await command(*cgroup.launcher(), sys.executable, "-c", "b'x' * (256 << 20)")
        self.assertFalse(cgroup.folder.exists())

    def test_version_2_uses_the_nearest_group_that_hands_memory_down(self) -> None:
        root = temporary(self)
        files = {"proc/self/cgroup": "0::/a/b/c\n"}
        for group, controllers in [(".", "memory"), ("a", "cpu memory"), ("a/b", "cpu"), ("a/b/c", "")]:
            files[f"sys/fs/cgroup/{group}/cgroup.subtree_control"] = controllers
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        self.assertEqual(parent_cgroup(root), root / "sys/fs/cgroup/a")

    async def test_a_file_is_copied_from_its_other_place_and_only_spare_ones_are_deleted(self) -> None:
        stock = Stock(BINARY, temporary(self), temporary(self), on_cpu=True, may_delete=False)
        there, here = (File("wpost-2k", False, place) for place in (Place.TMPFS, Place.COLD))
        content = os.urandom(2 * disk.PIECE + 5)
        stock.folder(there).mkdir(parents=True)
        (stock.folder(there) / "bases").write_bytes(content)
        await stock.provide(Run(Rig(here), [], here), [], lambda _: Counter())
        self.assertTrue(stock.bases(here).read_bytes() == content)

        for may_delete, needed in [(False, set()), (True, {stock.folder(here)}), (True, set())]:
            self.assertTrue(stock.folder(here).exists())
            stock.may_delete = may_delete
            self.assertGreater(stock.make_room(stock.disk, 1 << 60, needed), 0)
        self.assertEqual([stock.folder(it).exists() for it in (here, there)], [False, True])


class Script(unittest.TestCase):
    def setUp(self) -> None:
        self.work = temporary(self, BINARY.parent)
        if disk.is_in_tmpfs(self.work) or not disk.is_in_tmpfs(Path("/dev/shm").resolve()):
            self.skipTest("it needs the program on a disk, and a tmpfs at /dev/shm")
        self.script: list[str | Path] = [sys.executable, HERE / "run.py", "--cpu", "--binary", BINARY]
        self.script += ["--disk", self.work, "--tmpfs", temporary(self, Path("/dev/shm")), "--out", self.work / "out"]
        self.script += ["--swap", "wpost-32g=wpost-2k", "--swap", "winning-32g=winning-2k"]

    def test_rows_share_a_daemon_and_survive_a_failure_and_a_signal(self) -> None:
        archive = self.work / "out.tar.gz"
        rows = ["snap-80gb", "wpost-80gb", "wpost", "--swap", "snap-32g=snap-3k", "--proofs", "2"]
        run = subprocess.run([*self.script, *rows, "--archive", archive], capture_output=True, text=True, timeout=600)
        self.assertEqual(run.returncode, 1, run.stderr)
        self.assertRegex(run.stdout, r"\| 80 GB, all \|  \| FAILED \| \d+\.\d\d s \|")
        results = json.loads((self.work / "out/results.json").read_text())
        proofs = [[(proof["seed"], proof["accepted"]) for proof in it["proofs"]] for it in results]
        self.assertEqual([sorted(it) for it in proofs], [[], [], [(1, True)], [(2, True)], [(3, True), (4, True)]])
        self.assertEqual(results[-1]["status"]["totals"]["wpost"]["completed"], 4)
        with tarfile.open(archive) as tar:
            self.assertLessEqual({"out/results.md", "out/wpost.log", "out/wpost.trace.json"}, set(tar.getnames()))

        shutil.rmtree(self.work / "out")
        with subprocess.Popen([*self.script, "wpost"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as script:
            while script.poll() is None and not (self.work / "out/results.json").exists():
                time.sleep(0.05)
            script.terminate()
            self.assertIn(b"1 accepted", script.communicate(timeout=120)[0])
        self.assertEqual(script.returncode, 1)
        folder = json.loads((self.work / "out/results.json").read_text())[0]["status"]["param_cache"]
        self.assertFalse(Path(folder).exists())
        self.assertEqual(processes_that_name(str(Path(folder).parent)), [])


def processes_that_name(text: str) -> list[Path]:
    def names(path: Path) -> bool:
        try:
            return text.encode() in path.read_bytes()
        except OSError:
            return False

    return list(filter(names, Path("/proc").glob("[0-9]*/cmdline")))


if __name__ == "__main__":
    unittest.main(verbosity=2)
