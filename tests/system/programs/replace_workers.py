#!/usr/bin/env python3
"""Kills and upgrades a mount's worker at random moments, and prints how long the mount paused.

Meanwhile it holds locks, which OTHER, a second mount of the export, must never get. It also makes
calls that fail or leave a trace if they run twice, or not at all.
"""

import argparse
import contextlib
import fcntl
import json
import multiprocessing
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from typing import Any


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f'FAILED: {what} is {actual!r:.200}, not {expected!r:.200}')


def rounds(stop: Event) -> Iterator[int]:
    number = 0
    while number == 0 or not stop.is_set():
        yield number
        number += 1
        time.sleep(0.002)


def record(number: int) -> bytes:
    return b'%07d\n' % number


def append(here: str, there: str, stop: Event) -> None:
    file = os.open(f'{here}/log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    count = sum(os.write(file, record(number)) > 0 for number in rounds(stop))
    os.close(file)
    with open(f'{there}/log', 'rb') as log:
        expect('the appended records', log.read(), b''.join(map(record, range(count))))


def change_names(here: str, there: str, stop: Event) -> None:
    top = f'{here}/names'
    os.mkdir(top)
    for number in rounds(stop):
        os.mkdir(f'{top}/d')
        file = os.open(f'{top}/d/a', os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.write(file, record(number))
        os.link(f'{top}/d/a', f'{top}/b')
        os.rename(f'{top}/b', f'{top}/c')
        os.symlink('c', f'{top}/e')
        os.close(file)
        os.unlink(f'{top}/d/a')
        file = os.open(f'{top}/c', os.O_RDONLY)
        if number % 2 == 0:  # Either way the open file loses its last name.
            os.rename(f'{top}/e', f'{top}/c')
        else:
            os.unlink(f'{top}/e')
        os.unlink(f'{top}/c')
        expect('a file with no name', os.pread(file, 100, 0), record(number))
        os.close(file)
        with contextlib.suppress(FileNotFoundError):
            while any(name.startswith('.nfs') for name in os.listdir(f'{top}/d')):
                time.sleep(0.002)  # The kernel may report a close after the unlink that follows it.
        os.rmdir(f'{top}/d')
    while os.listdir(f'{there}/names'):
        time.sleep(0.01)


def hold_locks(here: str) -> None:
    fcntl.flock(os.open(f'{here}/whole', os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
    ranges = os.open(f'{here}/ranges', os.O_RDWR | os.O_CREAT)
    fcntl.lockf(ranges, fcntl.LOCK_EX, 30, 0)
    fcntl.lockf(ranges, fcntl.LOCK_UN, 10, 10)


def check_locks(there: str) -> None:
    for name, start, is_held in ('whole', 0, True), ('ranges', 0, True), ('ranges', 10, False), \
                                ('ranges', 29, True):
        with open(f'{there}/{name}', 'r+b') as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
                was_refused = False
            except BlockingIOError:
                was_refused = True
        expect(f'whether byte {start} of {name} is locked', was_refused, is_held)


def status(here: str) -> Any:
    device = os.stat(here).st_dev
    while True:
        with socket.socket(socket.AF_UNIX) as control, contextlib.suppress(OSError, ValueError):
            control.connect(f'/run/rpcrdma-mounts/{os.major(device)}:{os.minor(device)}.sock')
            control.sendall(b'{"protocol":1,"command":"status"}\n')
            return json.loads(control.makefile().readline())['result']
        time.sleep(0.002)


def has_ended(process: int) -> bool:
    with contextlib.suppress(OSError), open(f'/proc/{process}/stat', encoding='ascii') as stat:
        return stat.read().rpartition(') ')[2].startswith('Z')
    return True


def kill_worker(here: str) -> float:
    """Returns the time until the server has answered a call of the next worker's."""
    worker = status(here)['pid']
    began = time.monotonic()
    os.kill(worker, signal.SIGKILL)
    while not has_ended(worker):
        time.sleep(0.001)
    os.statvfs(here)
    return time.monotonic() - began


def kill_successor(here: str) -> None:
    """Kills the next worker too, in the middle of its takeover."""
    state = status(here)
    os.kill(state['pid'], signal.SIGKILL)
    time.sleep(random.uniform(0, 0.02))
    found = subprocess.run(['pgrep', '-P', str(state['keeper_pid'])], capture_output=True, check=False)
    for child in found.stdout.split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(child), signal.SIGKILL)


def kill_keeper(here: str) -> None:
    keeper = status(here)['keeper_pid']
    os.kill(keeper, signal.SIGKILL)
    while status(here)['keeper_pid'] == keeper:
        time.sleep(0.002)


def upgrade(here: str) -> None:
    worker = status(here)['pid']
    subprocess.run(['rpcrdmactl', 'upgrade', here], stdout=subprocess.DEVNULL, check=True)
    expect('whether the worker is the same', status(here)['pid'] == worker, False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('mount')
    parser.add_argument('other')
    parser.add_argument('--kills', type=int, required=True)
    parser.add_argument('--upgrades', type=int, required=True)
    parser.add_argument('--gap', type=float, default=0.2, help='the most seconds between two')
    parser.add_argument('--no-locks', action='store_true')
    options = parser.parse_args()
    here, there = options.mount, options.other

    stop = multiprocessing.Event()
    loads = [multiprocessing.Process(target=load, args=(here, there, stop), daemon=True)
             for load in (append, change_names)]
    for process in loads:
        process.start()
    if not options.no_locks:
        hold_locks(here)

    faults: list[Callable[[str], float | None]] = [kill_worker] * options.kills
    faults += [upgrade] * options.upgrades
    faults += [kill_keeper, kill_successor] * (1 + options.kills // 20)
    random.shuffle(faults)
    pauses = []
    for fault in faults:
        time.sleep(random.uniform(0, options.gap))
        if (pause := fault(here)) is not None:
            pauses.append(pause * 1000)
        if not options.no_locks:
            check_locks(there)
        expect('the loads that have failed', [load for load in loads if load.exitcode], [])
    stop.set()
    for process in loads:
        process.join()
        expect("a load's exit status", process.exitcode, 0)
    if pauses:
        print(f'{len(pauses)} kills: a median pause of {statistics.median(pauses):.0f} ms, '
              f'and at most {max(pauses):.0f} ms; {options.upgrades} upgrades')


if __name__ == '__main__':
    main()
