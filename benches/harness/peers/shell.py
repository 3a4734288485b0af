"""Our own shell, which `SUPERFILE_SHELL` names."""

import os
import subprocess
from typing import Any

from ..measure import latency


class Peer:
    def __init__(self, location: str) -> None:
        self.opening = f"CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '{location}'"

    def features(self, setup: str, features: dict[str, list[dict[str, Any]]], pass_seconds: float) -> None:
        """A call's time runs from writing it to the shell to reading the answer to a statement that follows it."""
        command = [os.environ["SUPERFILE_SHELL"], "--quiet", "--rc", "--format", "csv"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:

            def run(statements: list[str]) -> None:
                assert shell.stdin and shell.stdout
                shell.stdin.write(";\n".join([*statements, "SELECT 'over' AS \"all\";\n"]).encode())
                last = b""
                while not last.endswith(b"all\nover\n"):
                    if not (more := shell.stdout.read(1 << 20)):
                        raise EOFError("the shell has ended")
                    last = last[-16:] + more[-16:]

            run([self.opening, setup])
            latency(pass_seconds, [[]] * 50, run).emit("shell", "no statement")
            for name, calls in features.items():
                latency(pass_seconds, [call["sql"] for call in calls], run).emit("shell", name)
