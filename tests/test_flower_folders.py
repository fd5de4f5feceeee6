"""import-linter cannot tell one module of Flower from another, so this holds the rule."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.serverapp")


def reaches_past_the_public_interface(source):
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    public = {f"{m}.{name}" for m in PUBLIC for name in __import__(m, fromlist=["*"]).__all__}
    return [n for n in imported if n.split(".")[0] in ("flwr", "ray", "grpc") and n not in public]


@pytest.mark.parametrize(
    ("source", "allowed"),
    [
        ("from flwr.app import Message", True),
        ("import numpy", True),
        ("from flwr.app import message", False),
        ("from flwr.serverapp.grid import Grid", False),
        ("def late():\n    import ray.util", False),
        ("import flwr", False),
    ],
)
def test_what_counts_as_public(source, allowed):
    assert (not reaches_past_the_public_interface(source)) == allowed


def test_only_the_flower_folders_reach_past_it():
    folders = {
        file.parent.relative_to(ROOT).as_posix()
        for file in ROOT.glob("*/fedretina*/**/*.py")
        if reaches_past_the_public_interface(file.read_text(encoding="utf-8"))
    }
    assert folders == {
        f"{role}/fedretina_{role}/flower" for role in ("client", "server", "simulation")
    }
