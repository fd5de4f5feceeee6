"""Runs fedretina's commands as processes, each on the release's code or on today's."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from deployed import FEDRETINA, Processes, environment
from flower import wait_until

COMMIT = "d377659"
CHECKOUT = Path(__file__).parents[2]
SITES = {
    "east": "--data images/east",
    "west": "--data images/west",
    "north": "--data images/north --role robustness",
    "south": "--data images/south --role robustness",
}
POLICY = "--models test_resnet --weights weights/test_resnet.safetensors --min-patients 2"
REFUSED = "federation run train --model test_resnet --weights weights/test_resnet.safetensors "
REFUSED += "--scope all --out refused"


def extract_release(folder):
    """Gives its import path. Raises CalledProcessError if the clone lacks the commit."""
    git = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(git.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return [folder / part for part in ("common", "client", "server", "simulation", "cli")]


class Parties(Processes):
    """Each party has its own cache, and the import path in `code`. `run` is the coordinator's."""

    def __init__(self, root, code):
        super().__init__(root)
        self.code = code

    def environment(self, party):
        return environment() | {
            "PYTHONPATH": os.pathsep.join(map(str, self.code[party])),
            "FEDRETINA_CACHE": str(self.root / "caches" / party),
        }

    def run(self, *words, party="coordinator", status=0, **variables):
        options = {"env": self.environment(party) | variables}
        ended = self.start("command", [*FEDRETINA, *words], **options).wait()
        assert ended == status, self.log("command")
        return self.log("command")

    def up(self, *parties):
        for party in parties:
            words = ["federation"] if party == "coordinator" else ["site"]
            words += ["up"] if party == "coordinator" else ["up", "--folder", f"sites/{party}"]
            self.start(party, [*FEDRETINA, *words], env=self.environment(party))
        for party in parties:
            wait_until(lambda party=party: self._is_up(party))

    def _is_up(self, party):
        assert self.running[party].poll() is None, self.log(party)
        return ("is up" if party == "coordinator" else "Connected") in self.log(party)


def site_init(name, kit="federation/kit.toml", folder=None):
    options = f"--name {name} {SITES[name]} {POLICY}".split()
    return ["site", "init", kit, *options, "--folder", folder or f"sites/{name}"]
