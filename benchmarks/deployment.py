"""A federation of real processes on loopback, over TLS, on parts of the OCT sample."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.commands import FEDRETINA, free_ports, run, running, wait_for_text
from fedretina.data.manifest import Manifest


def site_folders(root: Path, sites: Mapping[str, Manifest], classes: Sequence[str]) -> list[Path]:
    for name, manifest in sites.items():
        for entry in manifest.entries:
            part = "test" if entry.split == "test" else "train"
            folder = root / name / part / classes[entry.label]
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(entry.picture.path, folder)
    return [root / name for name in sites]


@contextmanager
def deployed(home: Path, folders: Sequence[Path]) -> Iterator[Callable[..., None]]:
    """Gives a function that runs a fedretina command in `home`, once every site is connected."""

    def fedretina(*arguments: object) -> None:
        run([*FEDRETINA, *arguments], home, cwd=home)

    fedretina("federation", "init", "--host", "127.0.0.1", "--port", *free_ports(1))
    for data in folders:
        # By default a site leaves out its rare classes, and would train on less than a baseline.
        policy = ["--name", data.name, "--data", data, "--min-patients", 0]
        fedretina("site", "init", "federation/kit.toml", "--folder", data.name, *policy)
        fedretina("federation", "add-site", f"{data.name}/card.toml")
    with ExitStack() as stack:

        def serve(name: str, *arguments: object) -> Path:
            log = home / f"{name}.log"
            stack.enter_context(running([*FEDRETINA, *arguments], log, cwd=home))
            return log

        wait_for_text(serve("coordinator", "federation", "up"), "is up")
        for log in [serve(data.name, "site", "up", "--folder", data.name) for data in folders]:
            wait_for_text(log, "Connected")
        yield fedretina
