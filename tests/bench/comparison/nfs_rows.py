"""The server under compare_calls, on each version and for each kind of caller.

A row's name is `nfs.WORK.VERSION.CALLER`. Most targets are against the baseline's daemon.
"""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .host_rows import GANESHA, NFS_SERVERS, FindService, Measure, Row, rate
from .results import BASELINE, CEILING, OURS, Result
from .services import FILE_SIZE, MEBIBYTE, WORK, Service, Site, await_start, processor_seconds, run, spawn
from .standin import (
    CLIENT,
    SERVER,
    STANDIN_PORT,
    Fabric,
    Process,
    daemon_on_standin,
    new_fabric,
    output_of,
    without_polling,
)
from .standin_rows import give_processor

VERSIONS = {"v3": "3", "v4": "4.2"}
CALLERS = {"root": 0, "user": 1000}
LOCAL = "32 local threads"
ONE_LOOP = "one loop"
ALL_CACHED = f"{BASELINE}, all cached"


@dataclass(frozen=True)
class Load:
    version: str
    caller: str
    kind: str = "read"
    size: int = 4096
    depth: int = 32
    clients: int = 1
    is_half_cached: bool = False

    def result(self, name: str, title: str, unit: str, against: str, target: float | None = None) -> Result:
        is_cost = unit in ("µs", "ms", "calls")
        return Result(f"nfs.{name}.{self.version}.{self.caller}", title, unit, against, target, is_cost)

    def command(self, site: Site, url: str, mount_port: int, seconds: float) -> list[str | Path | float]:
        purpose = "half" if self.is_half_cached else "write" if self.kind in ("write", "sync") else "read"
        name = site.file(FILE_SIZE, purpose)
        span = FILE_SIZE // 2 if self.is_half_cached else FILE_SIZE
        if self.is_half_cached:
            cache_only(site.export / name, span)
        return [
            *(site.tools / "compare_calls", f"{url}{site.export}", mount_port, VERSIONS[self.version]),
            *(CALLERS[self.caller], name, span, self.kind, self.size, self.depth, self.clients, seconds),
        ]

    def on_tcp(self, site: Site, server: Service, seconds: float) -> list[str | Path | float]:
        return self.command(site, f"tcp://127.0.0.1:{server.port}", server.mount_port, seconds)

    def on_standin(self, fabric: Fabric, seconds: float, wrapper: Sequence[str] = ()) -> Process:
        command = self.command(fabric.site, f"rdma://{SERVER}:{STANDIN_PORT}", STANDIN_PORT, seconds)
        return fabric.start(CLIENT, *wrapper, *command)


def cache_only(path: Path, span: int) -> None:
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for _ in range(span // MEBIBYTE):
            file.read(MEBIBYTE)
        os.posix_fadvise(file.fileno(), span, 0, os.POSIX_FADV_DONTNEED)


def speed(load: Load, find: FindService) -> Measure:
    return lambda site, seconds: rate(run(*load.on_tcp(site, find(site), seconds)))


def speed_and_cost(load: Load, find: FindService) -> Measure:
    """The cost is the server's processor time for each operation, in microseconds. Polling counts."""

    def measure(site: Site, seconds: float) -> tuple[float, float]:
        server = find(site)
        command = load.on_tcp(site, server, seconds)
        before = processor_seconds(server.pid)
        output = run(*command)
        return rate(output), (processor_seconds(server.pid) - before) * 1e6 / int(output.split()[0])

    return measure


def cost_row(name: str, title: str, load: Load, share_of_baseline: float) -> Row:
    contenders = {server: speed_and_cost(load, NFS_SERVERS[server]) for server in (OURS, GANESHA)}
    contenders[CEILING] = speed(load, NFS_SERVERS[CEILING])
    unit = "MiB/s" if load.size == MEBIBYTE else "/s"
    cost = load.result(f"{name}-cpu", f"CPU for each of those {title}", "µs", BASELINE, 1 / share_of_baseline)
    return Row(load.result(name, f"{title} on TCP, depth {load.depth}", unit, CEILING), contenders, True, cost)


def half_cached_row(load: Load) -> Row:
    row = cost_row("half", "4 KiB reads of a file's cached half", replace(load, is_half_cached=True), 2 / 3)
    return replace(row, of_baseline={ALL_CACHED: speed_and_cost(load, NFS_SERVERS[OURS])}, needs_disk=True)


def create_row(name: str, load: Load, against: str, target: float) -> Row:
    title = f"create and remove, {load.clients} at depth 1"
    contenders = {server: speed(load, find) for server, find in NFS_SERVERS.items()}
    if against == LOCAL:
        contenders[LOCAL] = lambda site, seconds: rate(
            run(site.tools / "compare_load", "flushed-names", site.export, load.clients, seconds)
        )
    return Row(load.result(name, title, "/s", against, target), contenders, True, needs_disk=against == LOCAL)


def slow_flush_row(load: Load) -> Row:
    def measure(site: Site, seconds: float) -> tuple[float, float]:
        server = site.daemon(preload=site.tools / "slow_flush.so")
        writes, opens = run(*load.on_tcp(site, server, seconds), site.file(4096)).splitlines()
        return rate(writes), float(opens) * 1e3

    writes = load.result("sync", "64 FILE_SYNC writes in flight to one file, 10 ms flushes", "/s", BASELINE)
    opens = load.result("sync-open", "another client's open meanwhile, median", "ms", BASELINE)
    contenders = {OURS: measure, CEILING: speed(load, NFS_SERVERS[CEILING])}
    return Row(replace(writes, bound=2500), contenders, True, replace(opens, bound=20))


def on_a_processor_each(load: Load, fabric: Fabric, server: Process, seconds: float) -> str:
    give_processor(server, 1)
    client = load.on_standin(fabric, seconds)
    give_processor(client, 0)
    return output_of(client)


def count_system_calls(pid: int, work: Callable[[], str]) -> float:
    """For each operation. The stand-in's copies are left out, since a card makes those."""
    summary = WORK / "system-calls"
    tracer = spawn(
        *("strace", "-qfc", "-U", "calls,name", "-e", "trace=!process_vm_readv,process_vm_writev"),
        *("-o", summary, "-p", str(pid)),
    )
    await_start(tracer, lambda: "TracerPid:\t0" not in Path(f"/proc/{pid}/status").read_text())
    operations = int(work().split()[0])
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    return int(summary.read_text().split()[-2]) / operations


def standin_row(load: Load) -> Row:
    def ours(site: Site, seconds: float) -> tuple[float, float]:
        with daemon_on_standin(site, 1) as (fabric, server):
            output = on_a_processor_each(load, fabric, server, seconds)
            # The second run is only for counting, since tracing slows the server.
            return rate(output), count_system_calls(
                server.pid, lambda: on_a_processor_each(load, fabric, server, seconds)
            )

    def hollow(site: Site, seconds: float) -> float:
        url = f"rdma://{SERVER}:{STANDIN_PORT}"
        command = (site.tools / "compare_calls", "serve-hollow")
        with new_fabric(site) as fabric, fabric.serving(url, command=command) as server:
            return rate(on_a_processor_each(load, fabric, server, seconds))

    reads = load.result("standin", "4 KiB reads on the stand-in, one loop, depth 32", "/s", BASELINE, 3)
    calls = load.result("standin-calls", "the server's system calls for each, under strace", "calls", BASELINE)
    return Row(reads, {OURS: ours, CEILING: hollow}, True, replace(calls, bound=2))


def speed_and_share(server: int, work: Callable[[], str]) -> tuple[float, float]:
    """The second figure is the client's percentage of the processor time that it and the server use."""

    def used() -> tuple[float, float]:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return ended.ru_utime + ended.ru_stime, processor_seconds(server)

    before = used()
    output = work()
    by_client, by_server = (now - earlier for now, earlier in zip(used(), before))
    return rate(output), 100 * by_client / (by_client + by_server)


def loops_row(name: str, title: str, load: Load, with_loops: Callable[[int], Measure]) -> Row:
    """The calls are costly for the server and cheap for the client. On two processors one loop has its
    own, and two share theirs with the client, so the client's share is lost from a ratio of 2."""
    result = load.result(name, f"two loops, {load.clients} connections: {title}", "/s", ONE_LOOP, 1.7)
    share = load.result(f"{name}-client", "the client's share of the CPU, on the same processors", "%", "nobody")
    return Row(result, {OURS: with_loops(2), ONE_LOOP: with_loops(1)}, companion=share)


def loops_on_standin_row(load: Load) -> Row:
    def with_loops(threads: int) -> Measure:
        def measure(site: Site, seconds: float) -> tuple[float, float]:
            with daemon_on_standin(site, threads) as (fabric, server):
                return speed_and_share(
                    server.pid, lambda: output_of(load.on_standin(fabric, seconds, without_polling()))
                )

        return measure

    return loops_row("loops", "64 KiB reads on the stand-in, whose copies the server makes", load, with_loops)


def loops_on_tcp_row(load: Load) -> Row:
    def with_loops(threads: int) -> Measure:
        def measure(site: Site, seconds: float) -> tuple[float, float]:
            server = site.daemon(threads)
            command = load.on_tcp(site, server, seconds)
            return speed_and_share(server.pid, lambda: run(*without_polling(), *command))

        return measure

    return loops_row("loops-tcp", f"COMPOUNDs of {load.size} GETATTRs on TCP", load, with_loops)


def rows_for(reads: Load) -> Iterator[Row]:
    large = replace(reads, size=MEBIBYTE, depth=8)
    creates = replace(reads, kind="create", size=0, depth=1)
    yield cost_row("read4k", "4 KiB reads", reads, 2 / 3)
    yield half_cached_row(reads)
    yield cost_row("read1m", "1 MiB reads", large, 0.5)
    yield cost_row("write1m", "1 MiB writes", replace(large, kind="write"), 0.7)
    yield standin_row(reads)
    yield create_row("create", creates, BASELINE, 2)
    yield create_row("create32", replace(creates, clients=32), LOCAL, 0.8)
    yield slow_flush_row(replace(reads, kind="sync", depth=64))
    yield loops_on_standin_row(replace(reads, size=64 << 10, clients=4))
    if reads.version == "v4":
        yield loops_on_tcp_row(replace(reads, kind="getattrs", size=30, clients=4))


def rows() -> list[Row]:
    return [row for version in VERSIONS for caller in CALLERS for row in rows_for(Load(version, caller))]
