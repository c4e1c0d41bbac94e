"""The two brokers as processes on loopback, each with default settings and a fresh directory."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from bench.certificates import self_signed

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
# Each broker also takes the ports this far above its own, for HTTP, Erlang, TLS and metrics.
PORT_OFFSETS = (0, 10_000, 20_000, 1_000, 10_020)
START_TIMEOUT_S = 900
STOP_TIMEOUT_S = 60


class BenchError(Exception):
    """A failure that needs no traceback."""


class Broker(ABC):
    name: str

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.data = directory / "data"
        self.port = 0
        # Whether it takes AMQP with TLS too, from its next start.
        self.tls = False
        # Whether it must serve metrics, for which RabbitMQ loads a plugin.
        self.metrics = False
        # More lines of its configuration file.
        self.settings: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    def pid(self) -> int:
        """The process that does the work."""

    @abstractmethod
    def await_end_of_boot(self) -> None:
        """Waits for whatever the broker still has to start once it takes connections."""

    @property
    def http_port(self) -> int:
        return self.port + PORT_OFFSETS[1]

    @property
    def metrics_port(self) -> int:
        return self.port + PORT_OFFSETS[4]

    @property
    def tls_address(self) -> str:
        return f"{HOST}:{self.port + PORT_OFFSETS[3]}"

    def perf_options(self) -> list[str]:
        if self.tls:
            authority = self.directory / "certificate.pem"
            return [f"--url=amqps://{self.tls_address}", f"--ca-file={authority}"]
        return [f"--url=amqp://{HOST}:{self.port}"]

    def tls_settings(self) -> list[str]:
        """The same lines of `rabbitmq.conf` serve both brokers."""
        if not self.tls:
            return []
        certificate, key = self_signed(self.directory, HOST)
        return [
            f"listeners.ssl.1 = {self.tls_address}",
            f"ssl_options.certfile = {certificate}",
            f"ssl_options.keyfile = {key}",
        ]

    def start(self) -> float:
        """Returns the seconds from launch to the answer to a client's protocol header."""
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = self.port or free_ports(1)[0]
        log = self.directory / "output.log"
        command = self.command()
        began = time.monotonic()
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while not answers(self.port):
            waited = time.monotonic() - began
            if self.process.poll() is not None or waited > START_TIMEOUT_S:
                tail = log.read_text(errors="replace")[-1000:]
                raise BenchError(f"{self.name} did not start: {tail!r}")
            # Precise to 1%, without taking the processor from a slow start.
            time.sleep(max(0.001, waited / 100))
        seconds = time.monotonic() - began
        self.await_end_of_boot()
        return seconds

    def kill(self) -> None:
        """Sends SIGKILL to the broker's process group, and keeps its directory."""
        if self.process is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process = None
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while not ports_are_free(self.port):
            if time.monotonic() > deadline:
                raise BenchError(
                    f"port {self.port} is in use after {self.name} was killed"
                )
            time.sleep(0.05)

    def discard(self) -> None:
        self.kill()
        self.port, self.tls = 0, False
        shutil.rmtree(self.directory, ignore_errors=True)

    def memory(self) -> int:
        """Anonymous resident memory, in bytes."""
        status = Path(f"/proc/{self.pid()}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) * 1024

    def disk(self) -> int:
        """The bytes allocated to the data directory."""
        total = 0
        for path in self.files():
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_blocks * 512
        return total

    def evict_from_page_cache(self) -> None:
        """Makes the next read of each data file go to the disk."""
        os.sync()
        for path in self.files():
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def files(self) -> Iterator[Path]:
        for folder, _, names in os.walk(self.data):
            yield from (Path(folder, name) for name in names)


class Leveret(Broker):
    name = "Leveret"

    def __init__(self, directory: Path, binary: Path) -> None:
        super().__init__(directory)
        self.binary = binary

    def command(self) -> list[str]:
        config = self.directory / "leveret.conf"
        config.write_text("\n".join(self.tls_settings() + self.settings))
        return [
            str(self.binary),
            "serve",
            f"--config={config}",
            f"--data-dir={self.data}",
            f"--amqp={HOST}:{self.port}",
            f"--http={HOST}:{self.http_port}",
        ]

    def pid(self) -> int:
        if self.process is None:
            raise BenchError("Leveret is not running")
        return self.process.pid

    def await_end_of_boot(self) -> None:
        """It listens only once it is ready."""


class RabbitMQ(Broker):
    name = "RabbitMQ"

    def command(self) -> list[str]:
        metrics = [
            f"prometheus.tcp.ip = {HOST}",
            f"prometheus.tcp.port = {self.metrics_port}",
        ]
        return [
            str(ROOT / "compat/peers/rabbitmq"),
            str(self.directory),
            str(self.port),
            *self.tls_settings(),
            *self.settings,
            *(metrics if self.metrics else []),
        ]

    def pid(self) -> int:
        return int((self.directory / "pid").read_text())

    def await_end_of_boot(self) -> None:
        # Until then it is still busy, and takes any queue that is deleted for a crashed one.
        command = [str(self.directory / "ctl"), "await_startup"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BenchError(f"RabbitMQ did not finish starting: {done.stderr!r}")


def answers(port: int) -> bool:
    try:
        with socket.create_connection((HOST, port), START_TIMEOUT_S) as client:
            client.sendall(b"AMQP\x00\x00\x09\x01")
            return client.recv(1) == b"\x01"
    except OSError:
        return False


def ports_are_free(port: int) -> bool:
    try:
        for offset in PORT_OFFSETS:
            socket.create_server((HOST, port + offset)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    free = list(itertools.islice(filter(ports_are_free, range(5800, 5900)), count))
    if len(free) < count:
        raise BenchError("too few ports from 5800 to 5899 are free")
    return free
