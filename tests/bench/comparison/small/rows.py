"""Work on small files: its speed beside other mounts, and its calls. works.sh does the work.

Every run has a new mount and a directory of its own, so only the server's file system is warm.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ..results import BASELINE, OURS, Result
from ..services import WORK, Mount, Site, run

SSHFS = "sshfs"
LOCAL = "bindfs, a local directory"
SCRIPT = Path(__file__).with_name("works.sh")
INPUTS = WORK / "small-inputs"
# A mount is done with a work once it has made no call for this long.
QUIET_SECONDS = 0.1

# A name, a title, and the target against sshfs. The first are counted by the file.
TREE_WORKS = [
    ("untar", "tar -x", 1.5),
    ("stat", "stat of the tree", 2),
    ("list", "ls -lR", 1),
    ("cold", "cold read, shuffled", 2),
    ("ordered", "cold read, in directory order", 2),
    ("warm", "read again, shuffled, after the caches' timeouts", 2.5),
    ("remove", "rm -r", 1.5),
]
PROGRAM_WORKS = [
    ("clone", "git clone of the tree", 1),
    ("status", "git status of the tree", 1),
    ("venv", "python3 -m venv", 1),
    ("import", "importing pip and setuptools from it", 1),
    ("build", "make -j4 of 49 C files", 1),
    ("sqlite", "120 SQLite inserts", 1),
]

run_numbers = count()


def rows() -> list[Result]:
    return [
        *(Result(f"small.{name}", title, "files/s", SSHFS, target) for name, title, target in TREE_WORKS),
        *(
            Result(f"programs.{name}", title, "ms", SSHFS, target, lower_is_better=True)
            for name, title, target in PROGRAM_WORKS
        ),
    ]


def await_end(mount: Mount) -> None:
    """Until then the server may keep state for it, which the next run would have to recall."""
    run("umount", mount.directory)
    try:
        os.waitpid(mount.pid, 0)
    except ChildProcessError:
        pass  # The subprocess module has reaped it.


@dataclass
class Run:
    """One contender's turn at a work."""

    contender: str
    site: Site
    work: str
    options: str
    name: str = field(default_factory=lambda: f"small-{next(run_numbers)}")

    def begin(self) -> None:
        self._step("prepare", self.site.export)
        place = WORK / self.name
        if self.contender == SSHFS:
            self.mount = self.site.mount_sshfs(place)
        elif self.contender == LOCAL:
            self.mount = self.site.mount_bindfs(place)
        else:
            self.mount = self.site.mount_anew(place, self.options)
        if self.work == "warm":
            self._step("run", place)

    def finish(self) -> tuple[float, Counter[str]]:
        """The work's seconds, and its calls by operation."""
        before = self._calls()
        seconds = int(self._step("run", self.mount.directory)) / 1e6
        after = self._calls()
        await_end(self.mount)
        self._step("check", self.site.export)
        shutil.rmtree(self.site.export / self.name)
        return seconds, after - before

    def _step(self, step: str, top: Path) -> str:
        return run(SCRIPT, step, INPUTS, self.work, top / self.name)

    def _calls(self) -> Counter[str]:
        """So far, with those that follow a work, such as its last closes."""
        calls: Counter[str] = Counter()
        while self.contender in (OURS, BASELINE):
            status = json.loads(run(self.site.programs / "rpcrdmactl", "status", self.mount.directory, "--json"))
            now = Counter({name: each["calls"] for name, each in status["mounts"][0]["operations"].items()})
            if now == calls:
                break
            calls = now
            time.sleep(QUIET_SECONDS)
        return calls


def describe_calls(contender: str, calls: Counter[str], files: int | None) -> str:
    share = f", {calls.total() / files:.2f} for each file" if files else ""
    kinds = "".join(f"; {name} {number:,}" for name, number in calls.most_common())
    return f"  {contender}: {calls.total():,} calls{share}{kinds}"


def measure(sites: dict[str, Site], result: Result, files: int, rounds: int, pause: float, options: str) -> str:
    """Fills in the samples, and describes the calls of the round that had the most."""
    if not INPUTS.exists():
        run(SCRIPT, "inputs", INPUTS, files)
    work = result.name.split(".")[1]
    turns = [*sites.items(), (SSHFS, sites[OURS]), (LOCAL, sites[OURS])]
    most: dict[str, Counter[str]] = {name: Counter() for name in sites}
    for _ in range(rounds):
        runs = [Run(name, site, work, options) for name, site in turns]
        if work == "warm":  # They share the pause.
            for each in runs:
                each.begin()
            time.sleep(pause)
        for each in runs:
            if work != "warm":
                each.begin()
            seconds, calls = each.finish()
            figure = seconds * 1e3 if result.lower_is_better else files / seconds
            result.samples.setdefault(each.contender, []).append(round(figure, 3))
            if each.contender in most:
                most[each.contender] = max(most[each.contender], calls, key=Counter.total)
        turns.append(turns.pop(0))
    return "\n".join(describe_calls(name, most[name], None if result.lower_is_better else files) for name in most)
