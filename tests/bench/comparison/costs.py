"""What one call costs each end: instructions by callgrind, and verbs by the stand-in's counters.

A figure is the difference between a long run and a short one, so starting and warming up cancel out.
Both ends share one processor, where the loop never spins. Under SCHED_BATCH neither preempts the other,
so each handles all that is in flight and then sleeps, and that sleep is counted.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .services import MEBIBYTE, Site
from .standin import CLIENT, SERVER, STANDIN_URL, new_fabric, output_of, without_polling

DEPTH = 32
WARM_UP_CALLS = 10 * DEPTH
ENDS = {"client": CLIENT, "server": SERVER}
VERBS = {
    "work requests": ("sends", "writes", "reads", "binds", "local_invalidates"),
    "doorbells": ("doorbells",),
    "signalled": ("signalled",),
}


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    kind: str
    size: int = 0
    calls: int = 6400  # For each of --seconds.
    url: str = STANDIN_URL


WORKS = [
    Work("cost.empty", "an empty call on the stand-in", "empty"),
    Work("cost.fetch64k", "a 64 KiB result on the stand-in", "fetch", 64 << 10, 3200),
    Work("cost.fetch1m", "a 1 MiB result on the stand-in", "fetch", MEBIBYTE, 640),
    Work("cost.store64k", "a 64 KiB argument on the stand-in", "store", 64 << 10, 3200),
    Work("cost.store1m", "a 1 MiB argument on the stand-in", "store", MEBIBYTE, 640),
    Work("cost.softrdma", "an empty call on softrdma", "empty", url="softrdma://127.0.0.1:20051"),
]


def own_instructions(profile: Path) -> tuple[int, int]:
    """All but those of the stand-in and of what it calls; and the part that is the load program's own.

    After `calls=` comes a call's whole cost.
    """
    total = in_program = 0
    owner = callee = ""
    is_call = False
    for line in profile.read_text(errors="replace").splitlines():
        key, _, value = line.partition("=")
        if key == "ob":
            owner = value
        elif key == "cob":
            callee = value
        elif key == "calls":
            is_call = True
        elif line[:1].isdigit():
            cost = sum(map(int, line.split()[1:2]))
            in_device = owner.endswith("/standin.so")
            if not is_call and not in_device:
                total += cost
                in_program += cost if owner.endswith("/compare_load") else 0
            elif is_call and in_device and callee not in ("", owner):
                total -= cost
            callee, is_call = "", False
    return total, in_program


def count(site: Site, work: Work, calls: int) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    with new_fabric(site) as fabric:

        def counting(end: str) -> list[str]:
            return [
                *without_polling(),
                *("valgrind", "--quiet", "--tool=callgrind", "--compress-strings=no", "--compress-pos=no"),
                f"--callgrind-out-file={fabric.directory / end}",
            ]

        with fabric.serving(work.url, counting("server")):
            words = (work.kind, work.size, DEPTH, f"{calls}x")
            output_of(fabric.call(work.url, *words, wrapper=counting("client")))
        for end, host in ENDS.items():
            counts[end, "instructions"], counts[end, "in the load program"] = own_instructions(fabric.directory / end)
            if work.url == STANDIN_URL:
                counters = fabric.counters(host)
                for verb, names in VERBS.items():
                    counts[end, verb] = sum(counters[name] for name in names)
    return counts


def report(sites: dict[str, Site], work: Work, seconds: float) -> str:
    calls = max(round(work.calls * seconds), DEPTH)
    lines = [f"{work.name}: {work.title}, depth {DEPTH}, as client / server"]
    for name, site in sites.items():
        counts = count(site, work, WARM_UP_CALLS + calls)
        counts.subtract(count(site, work, WARM_UP_CALLS))
        client, server = (counts[end, "instructions"] / calls for end in ENDS)
        line = f"  {name:<12}{client:7,.0f} /{server:7,.0f} instructions, {client + server:6,.0f} in all"
        line += "; in the load program " + " / ".join(f"{counts[end, 'in the load program'] / calls:.0f}" for end in ENDS)
        for verb in VERBS if work.url == STANDIN_URL else ():
            line += f"; {verb} " + " / ".join(f"{counts[end, verb] / calls:.2f}" for end in ENDS)
        lines.append(line)
    return "\n".join(lines)
