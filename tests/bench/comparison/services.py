"""The servers and mounts that the host's rows measure. Each starts when a row first needs it.

All of this runs as process 1 of private network, mount and process namespaces, so it reaches only
its own loopback, and nothing outlives it.
"""

from __future__ import annotations

import copy
import os
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import AnyStr

MEBIBYTE = 1 << 20
FILE_SIZE = 128 * MEBIBYTE
WORK = Path("/run/compare")
LOG = WORK / "log"
TIMEOUT_SECONDS = 60
SOFTRDMA_OFFSET = 1000

GANESHA_CONFIG = """
NFS_CORE_PARAM {{
    Bind_addr = ::ffff:127.0.0.1; NFS_Port = 2049; MNT_Port = 20048; Protocols = 3, 4;
    Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
    Plugins_Dir = "{libraries}/ganesha";
}}
NFSv4 {{ Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = {work}/recovery; }}
NFS_KRB5 {{ Active_krb5 = false; }}
EXPORT {{
    Export_Id = 1; Path = "{export}"; Pseudo = "{export}"; Protocols = 3, 4; Transports = TCP;
    SecType = sys; Access_Type = RW; Squash = No_Root_Squash; FSAL {{ Name = VFS; }}
}}
"""


def run(*command: str | Path | float) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"`{' '.join(words)}` ended with status {done.returncode}")
    return done.stdout


def processor_seconds(pid: int) -> float:
    """What all threads of a process have used. This is clock_getcpuclockid(3)."""
    return time.clock_gettime((~pid << 3) | 2)


def is_listening(port: int) -> bool:
    return bool(run("ss", "-Hltn", f"sport = {port}"))


def read_ahead_setting(mount_point: Path) -> Path:
    device = mount_point.stat().st_dev
    return Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")


def spawn(*command: str | Path) -> subprocess.Popen[bytes]:
    with LOG.open("a") as output:
        return subprocess.Popen(command, stdout=output, stderr=output)


def await_start(process: subprocess.Popen[AnyStr], ready: Callable[[], bool]) -> int:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{process.args!r} did not start:\n{LOG.read_text()[-2000:]}")
        time.sleep(0.01)
    return process.pid


def start(ready: Callable[[], bool], *command: str | Path) -> int:
    return await_start(spawn(*command), ready)


@dataclass(frozen=True)
class Service:
    pid: int
    port: int
    mount_port: int = 0


@dataclass(frozen=True)
class Mount:
    directory: Path
    pid: int


class Site:
    def __init__(self, programs: Path, peers: Path, directory: Path | None) -> None:
        self.programs = programs
        self.tools = programs
        self.peers = peers
        self.export = directory or WORK / "export"
        self._services: dict[tuple[str, ...], Service] = {}
        self._mounts: dict[str, Mount] = {}
        self.kept = ExitStack()  # Closed at the end of the run.

        run("ip", "link", "set", "lo", "up")
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
        self.export.mkdir(parents=True, exist_ok=True)
        self.export.chmod(0o777)
        WORK.mkdir(exist_ok=True)

    def with_programs(self, programs: Path) -> Site:
        """For another build's compare_load and daemon. The NFS loads and the stand-in stay this build's."""
        other = copy.copy(self)
        other.programs = programs
        return other

    def file(self, size: int, purpose: str = "read") -> str:
        """The name of a file in the export. Those that are read are never written."""
        path = self.export / f"{purpose}-{size}"
        if not path.exists():
            block = os.urandom(min(size, MEBIBYTE))
            with path.open("wb") as file:
                for _ in range(size // len(block)):
                    file.write(block)
                os.fsync(file.fileno())
            path.chmod(0o666)
        return path.name

    def _service(self, key: tuple[str, ...], command: Callable[[int], Sequence[str | Path]]) -> Service:
        """Starts it the first time. `command` is given a port."""
        if key not in self._services:
            port = 4000 + len(self._services)
            self._services[key] = Service(start(lambda: is_listening(port), *command(port)), port, port)
        return self._services[key]

    def small_server(self, command: str, *arguments: str) -> Service:
        """One of compare_load's. `{port}` in an argument stands for the port that it is given."""
        words = (str(self.programs / "compare_load"), command, *arguments)
        return self._service(words, lambda port: [word.format(port=port) for word in words])

    @property
    def hollow_server(self) -> Service:
        program = self.tools / "compare_calls"
        return self._service(("hollow",), lambda port: (program, "serve-hollow", f"tcp://127.0.0.1:{port}"))

    def daemon_command(self, home: Path, client: str, threads: int | None) -> list[str | Path]:
        """All but where to listen. Its own files go into the new directory `home`."""
        home.mkdir()
        (home / "exports").write_text(f'"{self.export}" {client}(rw,sync,no_root_squash,insecure)\n')
        program = self.programs / "rpcrdmad"
        # A baseline may have one loop, and no option.
        is_default = threads is None or (threads == 1 and "--threads" not in run(program, "--help"))
        return [
            *(program, "--exports", home / "exports", "--state-dir", home / "state", "--control", home / "control"),
            *(() if is_default else ("--threads", str(threads))),
        ]

    def daemon(self, threads: int | None = None, preload: Path | None = None) -> Service:
        """It has softrdma too, SOFTRDMA_OFFSET ports further on."""

        def command(port: int) -> list[str | Path]:
            return [
                *("env", f"LD_PRELOAD={preload or ''}"),
                *self.daemon_command(WORK / f"daemon-{port}", "127.0.0.1", threads),
                *("--listen", f"softrdma://127.0.0.1:{port + SOFTRDMA_OFFSET}"),
                *("--listen", f"tcp://127.0.0.1:{port}"),
            ]

        return self._service((str(self.programs), "rpcrdmad", str(threads), str(preload)), command)

    def _start_rpcbind(self) -> None:
        """Left to itself it would bind every address, so it is handed its sockets."""
        users = [line for line in Path("/etc/passwd").open() if not line.startswith("_rpc:")]
        (WORK / "passwd").write_text("".join(users) + "_rpc:x:111:65534::/run/rpcbind:/bin/false\n")
        run("mount", "--bind", WORK / "passwd", "/etc/passwd")
        kinds = [line for line in Path("/etc/netconfig").open() if line.startswith(("tcp ", "local"))]
        (WORK / "netconfig").write_text("".join(kinds))
        Path("/run/rpcbind").mkdir()
        local = socket.create_server("/run/rpcbind.sock", family=socket.AF_UNIX)
        with local, socket.create_server(("127.0.0.1", 111)) as tcp:
            script = (
                f"mount --bind {WORK}/netconfig /etc/netconfig; "
                'LISTEN_FDS=2 LISTEN_PID=$$ exec "$0" -f 3<&0 4<&1 </dev/null >/dev/null'
            )
            subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", script, self.peers / "sbin/rpcbind"],
                stdin=local.fileno(),
                stdout=tcp.fileno(),
            )

    @cached_property
    def ganesha(self) -> Service:
        self._start_rpcbind()
        # It resolves its address with AI_ADDRCONFIG, which fails while lo has only the usual two.
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        run("ip", "address", "add", "fe80::1/128", "dev", "lo", "nodad")
        libraries = next((self.peers / "usr/lib").glob("*-linux-*"))
        config = GANESHA_CONFIG.format(work=WORK, export=self.export, libraries=libraries)
        (WORK / "ganesha.conf").write_text(config)
        (WORK / "recovery").mkdir()
        search = f"{libraries}:{libraries}/libnfsidmap:{self.peers}/usr/lib/ganesha"
        pid = start(
            lambda: "SERVER INITIALIZED" in LOG.read_text(),
            *("env", f"LD_LIBRARY_PATH={search}"),
            *(self.peers / "usr/bin/ganesha.nfsd", "-F", "-f", WORK / "ganesha.conf"),
            *("-L", "STDERR", "-p", WORK / "ganesha.pid"),
        )
        return Service(pid, 2049, 20048)

    @property
    def our_mount(self) -> Mount:
        return self.mount_ours("vers=3")

    def mount_ours(self, options: str) -> Mount:
        key = f"{self.programs} {options}"
        if key not in self._mounts:
            self._mounts[key] = self.mount_anew(WORK / f"ours-{len(self._mounts)}", options)
        return self._mounts[key]

    def mount_anew(self, directory: Path, options: str) -> Mount:
        port = self.daemon().port + SOFTRDMA_OFFSET
        directory.mkdir()
        pid = start(
            directory.is_mount,
            *(self.programs / "mount.rpcrdma", f"127.0.0.1:{self.export}", directory),
            *("-o", f"proto=softrdma,port={port},foreground,{options}"),
        )
        return Mount(directory, pid)

    def mount_bindfs(self, directory: Path) -> Mount:
        directory.mkdir()
        return Mount(directory, start(directory.is_mount, "bindfs", "-f", self.export, directory))

    @cached_property
    def hollow_mount(self) -> Mount:
        directory = WORK / "hollow"
        directory.mkdir()
        program = self.programs / "compare_load"
        pid = start(directory.is_mount, program, "serve-hollow-mount", directory, str(FILE_SIZE))
        return self._with_our_read_ahead(Mount(directory, pid))

    def _with_our_read_ahead(self, mount: Mount) -> Mount:
        ours = read_ahead_setting(self.our_mount.directory).read_text()
        read_ahead_setting(mount.directory).write_text(ours)
        return mount

    @cached_property
    def sshfs_mount(self) -> Mount:
        return self.mount_sshfs(WORK / "sshfs")

    @cached_property
    def eager_sshfs_mount(self) -> Mount:
        return self._with_our_read_ahead(self.mount_sshfs(WORK / "eager-sshfs"))

    def mount_sshfs(self, directory: Path) -> Mount:
        """It talks to sftp-server over plain TCP, with no ssh and so no encryption."""
        directory.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(TIMEOUT_SECONDS)
            options = f"directport={listener.getsockname()[1]}"
            if "no_contain_symlinks" in run("sshfs", "--help"):  # A Python environment has absolute ones.
                options += ",no_contain_symlinks"
            sshfs = spawn("sshfs", "-f", "-o", options, f"127.0.0.1:{self.export}", directory)
            with listener.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                descriptor = connection.fileno()
                subprocess.Popen("/usr/lib/openssh/sftp-server", stdin=descriptor, stdout=descriptor)
        return Mount(directory, await_start(sshfs, directory.is_mount))
