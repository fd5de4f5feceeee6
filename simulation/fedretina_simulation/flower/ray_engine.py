"""Runs jobs on Flower's Ray backend, in a process of its own.

Apart from the caller, Ray can have a scratch home folder, keeps its output and signal handlers
to itself, and is ended for certain, however the caller's block ends.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from fedretina.core import plugins
from fedretina.core.errors import InputError, RunError
from fedretina.core.offline import FLOWER_ENVIRONMENT
from fedretina.core.processes import end_session, module_command
from fedretina.core.progress import Progress
from fedretina.core.records import Record
from fedretina.core.storage import CACHE_VARIABLE, cache_root
from fedretina_server.sites import SiteError
from fedretina_simulation.jobs import Job

_ERRORS = {"input-error": InputError, "site-error": SiteError, "run-error": RunError}


class EngineOrder(Record):
    scratch: Path
    nodes: int
    workers: int | None
    ray_address: str | None
    device: str


class Event(Record):
    kind: Literal["progress", "done", "input-error", "site-error", "run-error"]
    text: str = ""
    done: int = 0
    total: int = 0

    @classmethod
    def of_error(cls, error: InputError | RunError) -> "Event":
        kind = next(kind for kind, raised in _ERRORS.items() if isinstance(error, raised))
        return cls.model_validate({"kind": kind, "text": str(error)})

    def error(self) -> Exception:
        return _ERRORS[self.kind](self.text)


@contextmanager
def ray_engine(order: EngineOrder) -> Iterator[Callable[[Job, Progress], None]]:
    """Starts Ray in the background, and gives a function that runs one job on it."""
    reading_end, writing_end = os.pipe()
    log = order.scratch / "engine.log"
    with log.open("wb") as output:
        engine = subprocess.Popen(
            module_command(f"{__package__}.engine", order.model_dump_json(), writing_end),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing_end],
            env=_engine_environment(order),
            start_new_session=True,
            bufsize=0,
        )
    os.close(writing_end)

    def run(job: Job, progress: Progress) -> None:
        assert engine.stdin is not None
        with suppress(BrokenPipeError):
            engine.stdin.write(f"{job.run_id}\n".encode())
        for event in map(Event.model_validate_json, events):
            if event.kind == "done":
                return
            if event.kind != "progress":
                raise event.error()
            progress(event.text, event.done, event.total)
        job.logs.mkdir(parents=True, exist_ok=True)
        kept = shutil.copy(log, job.logs)
        raise RunError(f"The simulation stopped unexpectedly. Its log is {kept}.")

    with engine, os.fdopen(reading_end, encoding="utf-8") as events:
        try:
            yield run
        finally:
            end_session(engine.pid)


def worker_environment() -> dict[str, str]:
    return {
        **FLOWER_ENVIRONMENT,
        CACHE_VARIABLE: str(cache_root()),
        plugins.VARIABLE: os.pathsep.join(map(str, plugins.plugin_files())),
        "HF_HUB_OFFLINE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray would hide the GPUs from a worker that reserves no share of one.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    }


def _engine_environment(order: EngineOrder) -> dict[str, str]:
    environment = {
        **os.environ,
        **worker_environment(),
        "FLWR_HOME": str(order.scratch / "flwr"),
        # A new home would hide packages that were installed with `pip --user`.
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
    }
    if order.ray_address:
        return environment
    # Without this file in its home, Ray asks cloud metadata addresses, even with reports off.
    home = order.scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # The switch makes Ray use loopback, where it would look for the machine's outward address.
    return environment | {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
