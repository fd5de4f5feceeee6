"""Ends the processes that fedretina started, and no others."""

import os
import time
from contextlib import suppress

import psutil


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
