"""A real S3 server on loopback, behind a proxy that delays and records every request."""

import asyncio
import contextlib
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pyarrow import fs

DELAY_SECONDS = 0.1
BUCKET = "tables"
KEY = "superfile"
REGION = "us-east-1"
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")


def minio_binary(cache: Path) -> Path:
    binary = cache / "minio/bin/minio"
    if not binary.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", f"{cache}/minio"]
        subprocess.run([*create, "--channel", "conda-forge", "minio-server"], check=True)
    return binary


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class SlowS3:
    def __init__(self, direct_port: int) -> None:
        self.direct_port, self.port = direct_port, free_port()
        self.requests: list[float] = []
        self.replies: list[tuple[float, int]] = []

    def environment(self) -> dict[str, str]:
        """What makes a client use the proxy, and nothing else."""
        return {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }

    def upload(self, folder: Path) -> str:
        """Copies a table to the bucket, without the delay, and returns its URL."""
        endpoint = f"http://127.0.0.1:{self.direct_port}"
        store = fs.S3FileSystem(access_key=KEY, secret_key=KEY, region=REGION, endpoint_override=endpoint)
        for path in (path for path in folder.rglob("*") if path.is_file()):
            key = f"{BUCKET}/{path.relative_to(folder.parent)}"
            with path.open("rb") as source, store.open_output_stream(key, compression=None) as target:
                target.upload(source, 8 << 20)
        return f"s3://{BUCKET}/{folder.name}"

    def traffic(self, started: float, ended: float) -> dict[str, float]:
        """`rounds` is the longest series of requests each of which could have waited for the one before."""
        requests = [at for at in self.requests if started <= at <= ended]
        rounds, answered = 0, started
        for at in requests:
            if at >= answered:
                rounds, answered = rounds + 1, at + DELAY_SECONDS
        received = sum(size for at, size in self.replies if started <= at <= ended)
        return {"seconds": ended - started, "requests": len(requests), "rounds": rounds, "mb": received / 1e6}

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_reply: bool) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                if is_reply:
                    self.replies.append((time.time(), len(data)))
                elif REQUEST.match(data):
                    self.requests.append(time.time())
                    await asyncio.sleep(DELAY_SECONDS)
                writer.write(data)
                await writer.drain()

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection("127.0.0.1", self.direct_port, limit=1 << 20)
        await asyncio.gather(self.relay(reader, requests, False), self.relay(replies, writer, True))

    async def serve(self, stop: threading.Event) -> None:
        async with await asyncio.start_server(self.connect, "127.0.0.1", self.port, backlog=1024):
            await asyncio.to_thread(stop.wait)


def wait_for_port(port: int) -> None:
    for _ in range(300):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


@contextlib.contextmanager
def slow_s3(cache: Path) -> Iterator[SlowS3]:
    s3, stop = SlowS3(free_port()), threading.Event()
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": KEY, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory(dir=cache) as data:
        Path(data, "objects", BUCKET).mkdir(parents=True)
        address = f"127.0.0.1:{s3.direct_port}"
        command = [str(minio_binary(cache)), "server", "--quiet", "--address", address, f"{data}/objects"]
        with subprocess.Popen(command, env=settings | {"HOME": data}) as server:
            threading.Thread(target=asyncio.run, args=[s3.serve(stop)]).start()
            try:
                wait_for_port(s3.direct_port)
                wait_for_port(s3.port)
                yield s3
            finally:
                stop.set()
                server.terminate()
