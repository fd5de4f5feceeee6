"""Starts processes that cannot outlive their parent, and ends those and no others."""

import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import psutil
from filelock import FileLock, Timeout

from fedretina.core.errors import InputError, RunError
from fedretina.core.plugins import load_plugins
from fedretina.core.progress import Progress, silent

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 8


def program(name: str) -> str:
    """A command that was installed with fedretina, whether or not its folder is on PATH."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    return shutil.which(name, path=folders) or name


def module_command(module: str, *arguments: object) -> list[str]:
    """-P keeps the working folder, where anybody may have put a module, off the import path."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


@contextmanager
def tethered(
    command: Sequence[str],
    environment: Mapping[str, str],
    output: IO[bytes] | int | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command until the block ends or this process does, even by SIGKILL."""
    with subprocess.Popen(
        module_command(__name__, *command),
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=None if output is None else subprocess.STDOUT,
        pass_fds=pass_fds,
        start_new_session=True,
    ) as guard:
        try:
            yield guard
        finally:
            assert guard.stdin is not None
            guard.stdin.close()
            guard.wait()
            end_session(guard.pid)


@contextmanager
def only_one(lock_file: Path, complaint: str) -> Iterator[None]:
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(complaint) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """A heartbeat beside the block. If its peer is gone, the block's own next call says so."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):
                action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def in_child(work: Callable[..., object], progress: Progress = silent) -> None:
    """Calls `work(progress=…)` in a process of its own, which takes torch's memory with it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_work_and_report, args=(work, theirs))
    child.start()
    theirs.close()
    try:
        while isinstance(report := ours.recv(), tuple):
            progress(*report)
    except EOFError:
        report = RunError("A child process was killed, perhaps for want of memory.")
    finally:
        child.kill()
        child.join()
    if report:
        raise report


def _work_and_report(work: Callable[..., object], parent: "Connection[Any, Any]") -> None:
    """If the parent is gone, the next report ends the work."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        load_plugins()
        work(progress=lambda *report: parent.send(report))
        parent.send(None)
    except Exception as error:
        error.add_note(traceback.format_exc())
        parent.send(error)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def end_session(session: int) -> None:
    """Kills every process of a session but this one.

    Ray's and Flower's children leave their process group and outlive their parents, but they
    stay in the session of the process that we started.
    """
    while members := _members(session):
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _members(session: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if pid != os.getpid() and os.getsid(pid) == session:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
    return members


def _guard(command: Sequence[str]) -> None:
    """Stands between `tethered` and its command. Its input ends when the parent lets go."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)

    def follow_parent() -> None:
        sys.stdin.read()
        child.terminate()
        time.sleep(_GRACE_SECONDS)
        child.kill()

    threading.Thread(target=follow_parent, daemon=True).start()
    status = child.wait()
    end_session(os.getsid(0))
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    _guard(sys.argv[1:])
