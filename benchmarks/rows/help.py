"""`fedretina --help`: how long it takes, and what it imports."""

import re

from benchmarks.bench import Bench
from benchmarks.commands import FEDRETINA, run
from benchmarks.results import Figure, Result
from benchmarks.table import duration

_HEAVY = {"torch", "ray", "flwr", "pandas"}


def measure(bench: Bench) -> Result:
    command, folder = [*FEDRETINA, "--help"], bench.new_folder()
    traced = run(command, folder, {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"^import time:.*\| +(\w+)", traced.output, re.MULTILINE))
    if "fedretina_cli" not in imported:
        raise RuntimeError("Python's list of imports was not understood.")
    seconds = [run(command, folder).seconds for _ in range(bench.repeats)]
    heavy = sorted(imported & _HEAVY)
    return Result(
        method="The whole command, after one untimed run under `-X importtime`.",
        figures=[
            Figure(what="`fedretina --help`", value=duration(seconds)),
            Figure(
                what="Which of torch, Ray, Flower and pandas it imports",
                value=", ".join(heavy) or "none",
                target="none",
                met=not heavy,
            ),
        ],
    )
