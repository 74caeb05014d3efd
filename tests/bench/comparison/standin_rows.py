"""The library's speed on the stand-in device, against raw verbs there."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from .host_rows import Contender, Row, rate, round_trip
from .results import OURS, Result
from .services import MEBIBYTE, Site
from .standin import CLIENT, STANDIN_URL, Process, new_fabric, output_of

RAW = "raw verbs"


def give_processor(process: Process, place: int) -> None:
    """A loop polls only if it was made with a choice of processors, so this waits for a second
    thread, which comes later. The places are those of raw_verbs."""
    allowed = sorted(os.sched_getaffinity(0))
    with suppress(FileNotFoundError, ProcessLookupError):
        while process.poll() is None and len(os.listdir(f"/proc/{process.pid}/task")) < 2:
            time.sleep(0.001)
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            os.sched_setaffinity(int(thread), {allowed[place % len(allowed)]})


def library(work: str, size: int, depth: int) -> Contender:
    def measure(site: Site, seconds: float) -> float:
        with new_fabric(site) as fabric, fabric.serving(STANDIN_URL) as server:
            give_processor(server, 1)
            client = fabric.call(STANDIN_URL, work, size, depth, seconds)
            give_processor(client, 0)
            return rate(output_of(client))

    return measure


def raw(figure: str, unit: int = 1) -> Contender:
    """It takes four figures in each run, so each gets half the time."""

    def measure(site: Site, seconds: float) -> float:
        with new_fabric(site) as fabric:
            report = output_of(fabric.start(CLIENT, site.tools / "raw_verbs", CLIENT, seconds / 2))
        return float(json.loads(report)[figure]) / unit

    return measure


def bulk_row(work: str, title: str, verb: str) -> Row:
    return Row(
        Result(f"standin.{work}", title, "MiB/s", RAW, 0.95),
        {OURS: library(work, MEBIBYTE, 4), RAW: raw(f"{verb}_bytes_per_second", MEBIBYTE)},
        has_baseline=True,
    )


def rows() -> list[Row]:
    return [
        Row(
            Result("standin.calls", "empty calls, depth 32", "/s", RAW, None),
            {OURS: library("empty", 0, 32), RAW: raw("echoes_per_second_at_depth_32")},
            has_baseline=True,
        ),
        Row(
            Result("standin.latency", "empty call", "µs", RAW, None, lower_is_better=True),
            {OURS: round_trip(library("empty", 0, 1)), RAW: raw("round_trip_us")},
            has_baseline=True,
        ),
        bulk_row("fetch", "1 MiB results, depth 4", "write"),
        bulk_row("store", "1 MiB arguments, depth 4", "read"),
    ]
