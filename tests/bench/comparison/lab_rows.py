"""What is measured in the lab. lab.sh does the work, and prints a line for each sample."""

from __future__ import annotations

from pathlib import Path

from .results import Result
from .services import run


def rows() -> list[Result]:
    """The part of a name between its dots is the scenario of lab.sh that measures it."""
    return [
        Result("lab.nfs.server-read", "Linux client, 1 MiB reads, depth 1", "MiB/s", "Linux", 1.0),
        Result("lab.nfs.server-write", "Linux client, 1 MiB writes, depth 1", "MiB/s", "Linux", 1.0),
        Result("lab.nfs.server-read4k", "Linux client, 4 KiB reads, depth 8", "/s", "Linux", 0.8),
        Result("lab.nfs.mount-read", "our mount, 1 MiB reads, depth 1", "MiB/s", "Linux", 0.9),
        Result("lab.nfs.mount-write", "our mount, 1 MiB writes, depth 1", "MiB/s", "Linux", 0.9),
        Result("lab.nfs.server4-read", "Linux client on v4.2, 1 MiB reads", "MiB/s", "v3", 0.9),
        Result("lab.nfs.server4-write", "Linux client on v4.2, 1 MiB writes", "MiB/s", "v3", 0.9),
        Result("lab.nfs.server4-read4k", "Linux client on v4.2, 4 KiB reads", "/s", "v3", 0.9),
        Result("lab.nfs.mount4-read", "our mount on v4.2, 1 MiB reads", "MiB/s", "v3", 0.9),
        Result("lab.nfs.mount4-write", "our mount on v4.2, 1 MiB writes", "MiB/s", "v3", 0.9),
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
