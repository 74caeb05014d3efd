"""What is measured in the lab. lab.sh does the work, and prints a line for each sample."""

from __future__ import annotations

from pathlib import Path

from .results import Result
from .services import run

SERVER_WORKS = [
    ("read", "1 MiB reads, depth 1", "MiB/s"),
    ("write", "1 MiB writes, depth 1", "MiB/s"),
    ("read4k", "4 KiB reads, depth 8", "/s"),
    ("create", "create, close and remove", "/s"),
]


def rows() -> list[Result]:
    """The part of a name after `lab` is the scenario of lab.sh that measures it."""
    return [
        *(
            Result(f"lab.server.{work}.{name}", f"Linux client on {version}, {title}", unit, "Linux", 1.0)
            for name, version in (("v3", "v3"), ("v4", "v4.2"))
            for work, title, unit in SERVER_WORKS
        ),
        Result("lab.our_mount.read.v3", "our mount, 1 MiB reads, depth 1", "MiB/s", "Linux", 0.9),
        Result("lab.our_mount.write.v3", "our mount, 1 MiB writes, depth 1", "MiB/s", "Linux", 0.9),
        Result("lab.our_mount.read.v4", "our mount on v4.2, 1 MiB reads", "MiB/s", "v3", 0.9),
        Result("lab.our_mount.write.v4", "our mount on v4.2, 1 MiB writes", "MiB/s", "v3", 0.9),
        Result("lab.bulk.fetch", "1 MiB results, depth 4", "MiB/s", "ib_write_bw", 0.9),
        Result("lab.bulk.store", "1 MiB arguments, depth 4", "MiB/s", "ib_read_bw", 0.9),
    ]


def run_scenario(build: Path, scenario: str, rounds: int, seconds: float) -> str:
    script = Path(__file__).with_name("lab.sh")
    return run("env", f"ROUNDS={rounds}", f"TRIAL_SECONDS={seconds}", script, build, scenario)


def collect(output: str, results: list[Result]) -> None:
    """A sample is `sample ROW CONTENDER OPERATIONS SECONDS`."""
    by_name = {result.name: result for result in results}
    for words in map(str.split, output.splitlines()):
        if words[:1] == ["sample"] and words[1] in by_name:
            figure = float(words[3]) / float(words[4])
            by_name[words[1]].samples.setdefault(words[2], []).append(round(figure, 3))
