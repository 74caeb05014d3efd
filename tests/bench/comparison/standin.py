"""A client and a server as processes of their own, for one run, with the stand-in device beneath."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .services import LOG, WORK, Mount, Site, await_start, run

CLIENT, SERVER = "192.0.2.1", "192.0.2.2"
STANDIN_URL = f"rdma://{SERVER}:20051"
STANDIN_PORT = 20049

Process = subprocess.Popen[str]



@dataclass(frozen=True)
class Fabric:
    site: Site
    directory: Path

    def start(self, host: str, *command: str | Path | float) -> Process:
        """The device is always this build's, whichever build the programs are from."""
        settings = {
            "LD_PRELOAD": str(self.site.tools / "standin.so"),
            "RPCRDMA_STANDIN_FABRIC": str(self.directory),
            "RPCRDMA_STANDIN_PROFILE": "fast",
            "RPCRDMA_STANDIN_ADDRESSES": host,
        }
        with LOG.open("a") as log:
            words = [str(word) for word in command]
            return subprocess.Popen(
                words, env=os.environ | settings, stdout=subprocess.PIPE, stderr=log, text=True
            )

    @contextmanager
    def serving(
        self, url: str, wrapper: Sequence[str] = (), command: Sequence[str | Path] = ()
    ) -> Iterator[Process]:
        command = command or (self.site.programs / "compare_load", "serve-library")
        with self.start(SERVER, *wrapper, *command, url) as server:
            try:
                await_start(server, lambda: bool(server.stdout and server.stdout.readline()))
                yield server
            finally:
                server.terminate()

    def call(self, url: str, *work: str | float, wrapper: Sequence[str] = ()) -> Process:
        return self.start(CLIENT, *wrapper, self.site.programs / "compare_load", "library", url, *work)

    def counters(self, host: str) -> dict[str, int]:
        lines = output_of(self.start(host, self.site.tools / "standin_ctl", "counters", host))
        return {name: int(count) for name, count in (line.rsplit(" ", 1) for line in lines.splitlines())}


@contextmanager
def new_fabric(site: Site) -> Iterator[Fabric]:
    with tempfile.TemporaryDirectory(prefix="fabric.", dir=WORK) as directory:
        yield Fabric(site, Path(directory))


@contextmanager
def daemon_on_standin(site: Site, threads: int | None) -> Iterator[tuple[Fabric, Process]]:
    with new_fabric(site) as fabric:
        command = site.daemon_command(fabric.directory / "daemon", CLIENT, threads)
        log = fabric.directory / "daemon/log"
        listen = ("--listen", f"rdma://{SERVER}:{STANDIN_PORT}", "--log-file", log)
        with fabric.start(SERVER, *command, *listen) as server:
            try:
                await_start(server, lambda: log.exists() and "ready" in log.read_text())
                yield fabric, server
            finally:
                server.kill()


@cache
def mount_on_standin(site: Site) -> Mount:
    """It lasts until the end of the run, as its server does."""
    fabric, _ = site.kept.enter_context(daemon_on_standin(site, None))
    directory = fabric.directory / "mounted"
    directory.mkdir()
    options = f"vers=3,proto=rdma,port={STANDIN_PORT},foreground"
    mount = fabric.start(CLIENT, site.programs / "mount.rpcrdma", f"{SERVER}:{site.export}", directory, "-o", options)
    site.kept.callback(run, "umount", directory)
    return Mount(directory, await_start(mount, directory.is_mount))


def without_polling() -> tuple[str, ...]:
    """On one processor a loop never spins, and under SCHED_BATCH it preempts nobody."""
    return ("taskset", "-c", str(max(os.sched_getaffinity(0))), "chrt", "--batch", "0")


def output_of(process: Process) -> str:
    output = process.communicate()[0]
    if process.returncode != 0:
        raise SystemExit(
            f"{process.args!r} ended with status {process.returncode}:\n{LOG.read_text()[-2000:]}"
        )
    return output
