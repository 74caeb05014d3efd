"""What is measured on this machine, and against what."""

from __future__ import annotations

import json
import time
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .results import CEILING, OURS, Result
from .services import FILE_SIZE, MEBIBYTE, Mount, Service, Site, processor_seconds, run
from .standin import mount_on_standin

# Gives one figure, from a run of about that many seconds.
Contender = Callable[[Site, float], float]
# The same, or with a second figure for a row's companion.
Measure = Callable[[Site, float], float | tuple[float, float]]
FindService = Callable[[Site], Service]
FindMount = Callable[[Site], Mount]

GANESHA = "NFS-Ganesha"
TIRPC_THREADS = (1, 4, 16, 64)

NFS_SERVERS: dict[str, FindService] = {
    OURS: lambda site: site.daemon(),
    GANESHA: lambda site: site.ganesha,
    CEILING: lambda site: site.hollow_server,
}
MOUNTS: dict[str, FindMount] = {
    OURS: lambda site: site.our_mount,
    "sshfs": lambda site: site.sshfs_mount,
    "FUSE alone": lambda site: site.hollow_mount,
    "ours, stand-in": mount_on_standin,
}
# A name, a title, the target against sshfs, and fio's options.
FIO_WORKS: list[tuple[str, str, float, tuple[str, ...]]] = [
    ("direct", "direct 1 MiB reads", 2, ("--rw=read", "--bs=1m", "--direct=1")),
    ("buffered", "buffered reads", 3, ("--rw=read", "--bs=1m")),
    ("write", "writes, fsync each 32 MiB", 3, ("--rw=write", "--bs=1m", "--fsync=32")),
    (
        *("threads", "32 threads of 4 KiB reads", 1.5),
        ("--rw=randread", "--bs=4k", "--direct=1", "--numjobs=32"),
    ),
]


@dataclass(frozen=True)
class Row:
    result: Result
    contenders: Mapping[str, Measure]
    has_baseline: bool = False  # Whether our contender can run on another build.
    companion: Result | None = None  # For a second figure of the same runs.
    of_baseline: Mapping[str, Measure] = field(default_factory=dict)  # More to run on that build.
    needs_disk: bool = False


def rate(output: str) -> float:
    operations, seconds = output.split()
    return int(operations) / float(seconds)


@dataclass(frozen=True)
class NfsWork:
    kind: str
    size: int = 0
    depth: int = 1
    clients: int = 1
    file_size: int = FILE_SIZE

    def apply(self, site: Site, server: Service, seconds: float) -> str:
        name = site.file(self.file_size, "write" if self.kind == "write" else "read")
        return run(
            *(site.tools / "compare_nfs", server.mount_port, server.port, site.export, name),
            *(self.file_size, self.kind, self.size, self.depth, self.clients, seconds),
        )

    def speed(self, find: FindService) -> Contender:
        return lambda site, seconds: rate(self.apply(site, find(site), seconds))

    def cost(self, find: FindService) -> Contender:
        """The server's processor time for each operation, in microseconds. Polling counts."""

        def measure(site: Site, seconds: float) -> float:
            server = find(site)
            before = processor_seconds(server.pid)
            operations = int(self.apply(site, server, seconds).split()[0])
            return (processor_seconds(server.pid) - before) * 1e6 / operations

        return measure


def server_row(name: str, title: str, work: NfsWork, target: float) -> Row:
    unit = "MiB/s" if work.size == MEBIBYTE else "/s"
    contenders = {server: work.speed(find) for server, find in NFS_SERVERS.items()}
    return Row(Result(f"server.{name}", title, unit, GANESHA, target), contenders, has_baseline=True)


def flatness_row(name: str, title: str, base: NfsWork, grown: NfsWork) -> Row:
    return Row(
        Result(f"flat.{name}", title, "µs", "before", 0.8, lower_is_better=True),
        {OURS: grown.cost(NFS_SERVERS[OURS]), "before": base.cost(NFS_SERVERS[OURS])},
    )


def fio(find: FindMount, *options: str, figure: str = "bw_bytes") -> Contender:
    """fio drops the mount's cached pages before each pass over the file."""

    def measure(site: Site, seconds: float) -> float:
        direction = "write" if "--rw=write" in options else "read"
        path = find(site).directory / site.file(FILE_SIZE, direction)
        report = run(
            *("fio", "--name=compare", f"--filename={path}", f"--size={FILE_SIZE}", "--thread"),
            *("--time_based", f"--runtime={seconds * 1000:.0f}ms", "--invalidate=1"),
            "--clocksource=clock_gettime",
            *("--fadvise_hint=0", "--group_reporting", "--output-format=json", *options),
        )
        value: float = json.loads(report)["jobs"][0][direction][figure]
        return value / MEBIBYTE if figure == "bw_bytes" else value

    return measure


def figure_and_unit(options: tuple[str, ...]) -> tuple[str, str]:
    return ("iops", "/s") if "--bs=4k" in options else ("bw_bytes", "MiB/s")


def mount_row(name: str, title: str, target: float, options: tuple[str, ...]) -> Row:
    figure, unit = figure_and_unit(options)
    contenders = {mount: fio(find, *options, figure=figure) for mount, find in MOUNTS.items()}
    if name == "buffered":
        contenders["sshfs, our read-ahead"] = fio(lambda site: site.eager_sshfs_mount, *options)
    return Row(Result(f"mount.{name}", title, unit, "sshfs", target), contenders, has_baseline=True)


def program_row(name: str, title: str, script: str) -> Row:
    """The script moves one file's worth. It is given a file to read and one to write on the mount, and
    one in memory."""

    def through(find: FindMount) -> Contender:
        def measure(site: Site, seconds: float) -> float:
            source, target = (find(site).directory / site.file(FILE_SIZE, use) for use in ("read", "write"))
            passes, spent = 0, 0.0
            while spent < seconds:
                run("dd", f"if={source}", "iflag=nocache", "count=0", "status=none")
                began = time.monotonic()
                run("sh", "-c", script, source, target, site.export / source.name)
                passes, spent = passes + 1, spent + time.monotonic() - began
            return passes * FILE_SIZE / MEBIBYTE / spent

        return measure

    contenders = {mount: through(find) for mount, find in MOUNTS.items()}
    return Row(Result(f"mount.{name}", title, "MiB/s", "sshfs", None), contenders, has_baseline=True)


def version_row(
    name: str, title: str, unit: str, work: Callable[[FindMount], Contender], options: str = "ac"
) -> Row:
    """The same work through our mount on version 4.2, and on version 3."""

    def on(version: str) -> Contender:
        return work(lambda site: site.mount_ours(f"vers={version},{options}"))

    return Row(Result(f"v4.{name}", title, unit, "v3", 0.9), {OURS: on("4.2"), "v3": on("3")})


def fio_version_row(name: str, title: str, options: tuple[str, ...]) -> Row:
    figure, unit = figure_and_unit(options)
    return version_row(name, title, unit, lambda find: fio(find, *options, figure=figure))


def names(work: str) -> Callable[[FindMount], Contender]:
    def through(find: FindMount) -> Contender:
        def measure(site: Site, seconds: float) -> float:
            path = find(site).directory / site.file(4096)
            return rate(run(site.programs / "compare_load", "names", path, work, seconds))

        return measure

    return through


def scan(find: FindMount, method: str) -> Contender:
    def measure(site: Site, seconds: float) -> float:
        path = find(site).directory / site.file(FILE_SIZE)
        return rate(run(site.programs / "compare_load", "scan", path, method, seconds))

    return measure


def library(work: str, size: int, depth: int) -> Contender:
    def measure(site: Site, seconds: float) -> float:
        port = site.small_server("serve-library", "softrdma://127.0.0.1:{port}").port
        url = f"softrdma://127.0.0.1:{port}"
        return rate(run(site.programs / "compare_load", "library", url, work, size, depth, seconds))

    return measure


def bare_tcp(work: str, waiting: str = "sleep") -> Contender:
    def measure(site: Site, seconds: float) -> float:
        port = site.small_server("serve-tcp", "{port}", waiting).port
        return rate(run(site.programs / "compare_load", "tcp", port, waiting, work, seconds))

    return measure


def tirpc_at_its_best(site: Site, seconds: float) -> float:
    port = site.small_server("serve-tirpc", "{port}").port
    return max(
        rate(run(site.programs / "compare_load", "tirpc", port, threads, seconds / 2))
        for threads in TIRPC_THREADS
    )


def round_trip(contender: Contender) -> Contender:
    return lambda site, seconds: 1e6 / contender(site, seconds)


def echo(place: str, size: int) -> Contender:
    def measure(site: Site, seconds: float) -> float:
        where = place.format(port=site.small_server("serve-tirpc", place).port)
        return rate(run(site.programs / "compare_load", "echo", where, size, seconds))

    return round_trip(measure)


def rpcgen_row(size: int) -> Row:
    title = f"rpcgen echo of {size >> 10:,} KiB"
    return Row(
        Result(f"library.echo{size >> 10}k", title, "µs", "libtirpc", 1, lower_is_better=True),
        {
            OURS: echo("softrdma://127.0.0.1:{port}", size),
            "libtirpc": echo("{port}", size),
            "ours on tcp": echo("tcp://127.0.0.1:{port}", size),
        },
    )


def bulk_row(work: str, title: str, others: dict[str, Contender]) -> Row:
    return Row(
        Result(f"library.{work}", title, "MiB/s", "bare TCP", 0.85),
        {OURS: library(work, MEBIBYTE, 4), "bare TCP": bare_tcp(work), **others},
        has_baseline=True,
    )


def rows() -> list[Row]:
    small_reads = NfsWork("read", 4096, depth=32)
    return [
        server_row("getattr", "GETATTR, depth 1", NfsWork("getattr"), 1.5),
        server_row("read4k", "4 KiB reads, depth 32", small_reads, 3),
        # A file that one call reads whole is never served on the loop.
        server_row("worker", "4 KiB reads by a worker", replace(small_reads, file_size=4096), 3),
        server_row("read1m", "1 MiB reads, depth 8", NfsWork("read", MEBIBYTE, depth=8), 1.5),
        server_row("write1m", "1 MiB writes, depth 8", NfsWork("write", MEBIBYTE, depth=8), 1.1),
        server_row("create", "create and remove, depth 1", NfsWork("create"), 1.5),
        Row(
            Result("server.cpu", "CPU for a 4 KiB read", "µs", GANESHA, 4, lower_is_better=True),
            {server: small_reads.cost(NFS_SERVERS[server]) for server in (OURS, GANESHA)},
            has_baseline=True,
        ),
        *(mount_row(*work) for work in FIO_WORKS),
        Row(
            Result("mount.mmap", "cold mmap scan", "MiB/s", "our plain read", 0.5),
            {
                **{mount: scan(find, "mmap") for mount, find in MOUNTS.items()},
                "our plain read": scan(MOUNTS[OURS], "read"),
            },
            has_baseline=True,
        ),
        program_row("cp-from", "cp from the mount", 'cp "$0" /dev/null'),
        program_row("cp-to", "cp to the mount, and fsync", 'cp "$2" "$1" && sync "$1"'),
        program_row("dd-from", "dd from the mount, 1 MiB direct", 'dd if="$0" of=/dev/null bs=1M iflag=direct status=none'),
        program_row("dd-to", "dd to the mount, 64 KiB, and fsync", 'dd if="$2" of="$1" bs=64k conv=notrunc,fsync status=none'),
        *(fio_version_row(name, title, options) for name, title, _, options in FIO_WORKS),
        version_row("stat", "stat with noac", "/s", names("stat"), "noac"),
        version_row("open", "open, read 4 KiB and close", "/s", names("open")),
        version_row("create", "create, close and remove", "/s", names("create")),
        Row(
            Result("library.latency", "empty call", "µs", "bare TCP", 1 / 1.3, lower_is_better=True),
            {
                OURS: round_trip(library("empty", 0, 1)),
                "bare TCP": round_trip(bare_tcp("empty")),
                "bare TCP, polling": round_trip(bare_tcp("empty", "poll")),
            },
            has_baseline=True,
        ),
        bulk_row("fetch", "1 MiB results, depth 4", {}),
        bulk_row("store", "1 MiB arguments, depth 4", {"ours, copying": library("copy", MEBIBYTE, 4)}),
        Row(
            Result("library.calls", "empty calls, depth 64", "/s", "libtirpc", 10),
            {OURS: library("empty", 0, 64), "libtirpc": tirpc_at_its_best},
            has_baseline=True,
        ),
        *(rpcgen_row(size) for size in (0, 8 << 10, 64 << 10, MEBIBYTE, 4 * MEBIBYTE)),
        flatness_row(
            *("clients", "CPU for a 4 KiB read, from 1 client to 100"),
            *(small_reads, NfsWork("read", 4096, depth=32, clients=100)),
        ),
        flatness_row(
            *("size", "CPU for a 4 KiB read, from a 128 MiB file to ten times that"),
            *(small_reads, NfsWork("read", 4096, depth=32, file_size=10 * FILE_SIZE)),
        ),
    ]


def report_idleness(site: Site) -> str:
    """Of a server and a mount that have just been used, and are still connected."""
    settling, watching = 5, 10
    fio(MOUNTS[OURS], "--rw=read", "--bs=1m")(site, 1)
    time.sleep(settling)
    keeper = site.our_mount.pid
    worker = int(run("pgrep", "-P", str(keeper)))
    pids = {"rpcrdmad": site.daemon().pid, "mount.rpcrdma": worker, "rpcrdma-keeper": keeper}
    before = {name: processor_seconds(pid) for name, pid in pids.items()}
    time.sleep(watching)
    lines = [f"idle: over {watching} s, from {settling} s after the last call"]
    for name, pid in pids.items():
        used = processor_seconds(pid) - before[name]
        resident = Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]
        lines.append(f"  {name:<26}{used * 1e3:8.2f} ms of CPU{int(resident) / 1024:8.1f} MiB")
    return "\n".join(lines)
