"""The command line of tests/bench/compare, and the order in which things are measured."""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import chart, costs, host_rows, lab_rows, nfs_rows, results, standin_rows
from .results import BASELINE, OURS, Result
from .services import Site, processor_seconds, run
from .small import rows as small_rows

HERE = Path(__file__).resolve().parent
ISOLATE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
WARM_UP_SECONDS = 0.2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/compare",
        description="Runs rpcrdma and each peer in turn, and prints medians, spread and ratios.",
        epilog="rows: " + " ".join(all_names()),
    )
    parser.add_argument("build", type=Path, help="a build directory, with the tests")
    parser.add_argument("rows", nargs="*", help="names or their starts, in which * is any text; by default all")
    parser.add_argument("--rounds", type=int, help="by default 5, and 3 in the lab and on small files")
    parser.add_argument("--seconds", type=float, help="for each run: by default 1, and 3 in the lab")
    parser.add_argument("--files", type=int, default=3000, help="in the tree of small files: by default 3000")
    parser.add_argument("--pause", type=float, default=65, help="seconds before small.warm: by default 65")
    parser.add_argument("--options", default="vers=4.2", help="of our mount of small files: by default vers=4.2")
    parser.add_argument("--directory", type=Path, help="keep the files below this, and not in memory")
    parser.add_argument("--baseline", type=Path, metavar="BUILD", help="run its programs beside ours")
    parser.add_argument("--save", type=Path, metavar="JSON", help="add the samples to this file")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw all that --save holds")
    parser.add_argument("--isolated", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    for wanted in options.rows:
        if not any(matches(name, wanted) for name in all_names()):
            parser.error(f"no row's name starts with '{wanted}'; --help lists them")
    for build in (options.build, options.baseline):
        if build and not (build / "bin/compare_load").exists():
            parser.error(f"{build} has no bin/compare_load; build it with the tests")
    if any(given is not None and given <= 0 for given in (options.rounds, options.seconds, options.files)):
        parser.error("--rounds, --seconds and --files must be positive")
    if options.chart and not options.save:
        parser.error("--chart needs --save")
    return options


def timed_rows() -> list[host_rows.Row]:
    return [*host_rows.rows(), *nfs_rows.rows(), *standin_rows.rows()]


def host_names() -> list[str]:
    timed = [*(row.result for row in timed_rows()), *small_rows.rows()]
    return [*(result.name for result in timed), *(work.name for work in costs.WORKS), "idle"]


def all_names() -> list[str]:
    return [*host_names(), *(result.name for result in lab_rows.rows())]


def matches(name: str, wanted: str) -> bool:
    return fnmatch.fnmatchcase(name, f"{wanted}*")


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(matches(name, wanted) for wanted in options.rows or [""])


def machine_seconds() -> tuple[float, float]:
    """The processor time that has passed on this machine, and how much of it was used."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    tick = 1 / os.sysconf("SC_CLK_TCK")
    return sum(ticks) * tick, (sum(ticks) - ticks[3] - ticks[4]) * tick


def own_seconds() -> float:
    """What was used by the children that have ended and, if we are process 1, by all that live."""
    times = os.times()
    living = [path.name for path in Path("/proc").glob("[0-9]*")] if os.getpid() == 1 else []
    return times.children_user + times.children_system + sum(map(processor_seconds, map(int, living)))


@contextmanager
def reporting(measured: list[Result], options: argparse.Namespace) -> Iterator[None]:
    """Around the measuring of some rows. It notes how quiet the machine was, and shows them."""
    passed_before, used_before = machine_seconds()
    own_before = own_seconds()
    yield
    passed, used = machine_seconds()
    others = max(used - used_before - (own_seconds() - own_before), 0)
    for result in measured:
        result.disturbance = round(others / (passed - passed_before), 2)
        result.load_average = round(os.getloadavg()[0], 1)
        print(results.describe(result), flush=True)
    if options.save:
        results.save(options.save, measured)


def measure_row(sites: dict[str, Site], row: host_rows.Row, options: argparse.Namespace) -> None:
    turns = [(name, contender, sites[OURS]) for name, contender in row.contenders.items()]
    if row.has_baseline and BASELINE in sites:
        of_baseline = {BASELINE: row.contenders[OURS], **row.of_baseline}
        turns += [(name, contender, sites[BASELINE]) for name, contender in of_baseline.items()]
    for _, contender, site in turns:
        contender(site, min(WARM_UP_SECONDS, (options.seconds or 1) / 2))
    measured = [row.result, row.companion] if row.companion else [row.result]
    with reporting(measured, options):
        for _ in range(options.rounds or 5):
            for name, contender, site in turns:
                figures = contender(site, options.seconds or 1)
                for result, figure in zip(measured, figures if isinstance(figures, tuple) else (figures,)):
                    result.samples.setdefault(name, []).append(round(figure, 3))
            turns.append(turns.pop(0))  # Nobody always follows the same rival.


def measure_host(options: argparse.Namespace) -> None:
    site = Site(options.build.resolve() / "bin", options.isolated, options.directory)
    sites = {OURS: site}
    if options.baseline:
        sites[BASELINE] = site.with_programs(options.baseline.resolve() / "bin")
    for row in timed_rows():
        if not is_chosen(row.result.name, options):
            continue
        if row.needs_disk and not options.directory:
            print(f"{row.result.name}: needs --directory on a disk", flush=True)
        else:
            measure_row(sites, row, options)
    for result in small_rows.rows():
        if is_chosen(result.name, options):
            with reporting([result], options):
                rounds = options.rounds or 3
                calls = small_rows.measure(sites, result, options.files, rounds, options.pause, options.options)
            print(calls, flush=True)
    for work in costs.WORKS:
        if is_chosen(work.name, options):
            print(costs.report(sites, work, options.seconds or 1), flush=True)
    if is_chosen("idle", options):
        print(host_rows.report_idleness(site), flush=True)
    site.kept.close()


def isolate_host(options: argparse.Namespace) -> int:
    if os.geteuid() != 0:
        raise SystemExit("the host's rows need root, for namespaces and mounts")
    command = [*ISOLATE, sys.executable, *sys.argv, "--isolated", run(HERE / "prepare").strip()]
    if not options.directory:
        return subprocess.call(command)
    with tempfile.TemporaryDirectory(prefix="compare.", dir=options.directory.resolve()) as directory:
        return subprocess.call([*command, "--directory", directory])


def measure_lab(options: argparse.Namespace) -> None:
    chosen = [result for result in lab_rows.rows() if is_chosen(result.name, options)]
    for scenario in dict.fromkeys(result.name.split(".")[1] for result in chosen):
        measured = [result for result in chosen if result.name.split(".")[1] == scenario]
        with reporting(measured, options):
            rounds, seconds = options.rounds or 3, options.seconds or 3
            lab_rows.collect(lab_rows.run_scenario(options.build, scenario, rounds, seconds), measured)


def describe_machine() -> str:
    system = os.uname()
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (
        f"{os.cpu_count()} x {models[0] if models else system.machine}, "
        f"Linux {system.release}, TCP with {congestion}"
    )


def main() -> int:
    options = parse_arguments()
    if options.isolated:
        measure_host(options)
        return 0
    print(describe_machine(), flush=True)
    if any(is_chosen(name, options) for name in host_names()) and isolate_host(options) != 0:
        return 1
    measure_lab(options)
    if options.chart:
        options.chart.write_text(chart.draw(results.load(options.save)))
    return 0
