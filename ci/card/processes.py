"""Running steps in other processes, so that a hang or a dead CUDA context ends only that step."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ci.card import ROOT

_KEPT_CHARACTERS = 4000  # of the end of a command's output


def run_command(command: tuple[str, ...], seconds: float) -> dict[str, Any]:
    """A command's status, and the end of its output."""
    if not shutil.which(command[0]):
        return {"status": "absent"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
            status = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, status = process.communicate()[0], "timed out"
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return {"status": status, "output": output[-_KEPT_CHARACTERS:]}


class Worker:
    """A process that runs the functions in `jobs.py`. It is replaced after a job that fails."""

    def __init__(self) -> None:
        self._process: Any = None

    def run(self, job: str, arguments: dict[str, Any], seconds: float) -> dict[str, Any]:
        """The job's status, and what it returned."""
        if self._process is None:
            self._pipe, far_end = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("spawn").Process(
                target=_serve, args=[far_end]
            )
            self._process.start()
            far_end.close()
        try:
            self._pipe.send((job, arguments))
            outcome = self._pipe.recv() if self._pipe.poll(seconds) else {"status": "timed out"}
        except (EOFError, ConnectionError):
            outcome = {"status": "failed", "output": "The process died."}
        if outcome["status"] in ("failed", "timed out"):
            self.stop()
        return outcome

    def stop(self) -> None:
        """End the process, if there is one."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection) -> None:
    with suppress(EOFError):
        while True:
            job, arguments = pipe.recv()
            try:
                from ci.card import jobs  # here, so that only workers start CUDA

                pipe.send({"status": "passed", **getattr(jobs, job)(**arguments)})
            except Exception:
                pipe.send({"status": "failed", "output": traceback.format_exc()})
