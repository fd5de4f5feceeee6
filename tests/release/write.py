"""Writes clinic.tar.xz and surface.json with the release's own code.

From the tests folder: `python -m release.write [STEP...]`. It works in /srv/clinic, so that the
files name nobody's own folders, and it skips the results that are there already.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

from PIL import Image

from fedretina.synthetic.fundus_folder import write_fundus_folder
from fedretina.synthetic.oct_folder import write_oct_folder
from flower import free_ports
from release import clinic, surface, versions
from release.clinic import WRITTEN_IN as ROOT

CODE = ROOT.with_name("fedretina")
# As a plugin, this ends the coordinator's process right after one of its checkpoints.
KILLER = """
import json, os, signal
from fedretina_server.checkpoints import Checkpoints

save = Checkpoints.save

def save_and_die(self, ledger, states, **options):
    save(self, ledger, states, **options)
    stage, _, done = os.environ["KILL_AFTER"].partition(":")
    if stage in states and (not done or states[stage].done == int(done)):
        with open(os.environ["KILL_NOTE"], "w") as note:
            json.dump([line["seconds"] for line in ledger.rounds], note)
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoints.save = save_and_die
"""


def inputs(_):
    images, classes = ROOT / "images", ("CNV", "DME", "DRUSEN", "NORMAL")
    for number, (name, count) in enumerate({"east": 10, "west": 9, "north": 3, "south": 2}.items()):
        patients, first = dict.fromkeys(classes, count), 100 * number + 1
        write_oct_folder(images / name, patients, seed=1, scans_per_patient=1, first_patient=first)
    write_fundus_folder(images / "city", 24, seed=1, first_patient=301, referable_share=0.5)
    write_fundus_folder(images / "coast", 8, seed=1, first_patient=101, referable_share=0.5)
    for path in images.rglob("*.jpeg"):
        with Image.open(path) as image:
            image.thumbnail((160, 160))
            image.save(path, quality=75, comment=image.info["comment"])
    for name in ("north", "south", "coast"):
        (images / name).rename(images / "test")
        (images / name).mkdir()
        (images / "test").rename(images / name / "test")
    # One of each finding: a copy, a copy under another label, a leak and a damaged file.
    untidy = images / "untidy"
    shutil.copytree(images / "north/test", untidy / "train")
    shutil.copytree(images / "south/test", untidy / "test")
    for copy in ("train/CNV/CNV-901-1", "train/DME/DME-902-1", "test/CNV/CNV-201-2"):
        shutil.copy(untidy / "train/CNV/CNV-201-1.jpeg", untidy / f"{copy}.jpeg")
    (untidy / "train/CNV/CNV-903-1.jpeg").write_text("This is no picture.")
    shutil.copy(images / "east/CNV/CNV-1-1.jpeg", images / "east/CNV/CNV-1-2.jpeg")
    _write_weights("test_resnet", "test_resnet", 0)
    _write_weights("test_vit", "test_vit", 0)
    _write_weights("classifier", "test_resnet", 2)


def _write_weights(name, architecture, outputs):
    """Each weight is one of two values, so that it packs into about one bit."""
    import timm
    import torch
    from safetensors.torch import save_file

    model = timm.create_model(architecture, num_classes=outputs)
    generator = torch.Generator().manual_seed(0)
    for key, weight in model.state_dict().items():
        if weight.is_floating_point():
            signs = 2.0 * torch.randint(2, weight.shape, generator=generator) - 1
            if weight.ndim > 1:
                weight.copy_(signs / weight[0].numel() ** 0.5)
            else:
                weight.copy_(0.1 * signs + key.endswith(("weight", "running_var")))
    (ROOT / "weights").mkdir(exist_ok=True)
    save_file(model.state_dict(), ROOT / "weights" / f"{name}.safetensors")


def local(parties):
    _run(parties, clinic.TRAINED | clinic.FROM_MODELS | clinic.PREDICTED)


def on_ray(parties):
    _run(parties, clinic.ON_RAY)


def deployed(parties):
    parties.run("federation", "init", "--host", "localhost", "--port", *free_ports(1))
    for name in versions.SITES:
        parties.run(*versions.site_init(name))
        parties.run("federation", "add-site", f"sites/{name}/card.toml")
    parties.up("coordinator", *versions.SITES)
    parties.run(*versions.REFUSED.split(), status=1)
    _run(parties, clinic.DEPLOYED)
    parties.run(*clinic.AT_THE_SITE.split(), "--out", "evaluated-at-east", party="east")


def _run(parties, names):
    for name in names:
        if not (ROOT / name).exists():
            parties.run(*clinic.command(name))
    (ROOT / "killed").mkdir(exist_ok=True)
    (CODE / "killer.py").write_text(KILLER)
    for name in names:
        if name in clinic.KILLED and not (note := ROOT / f"killed/{name}-seconds.json").exists():
            parties.run(
                *clinic.command(name, f"killed/{name}"),
                # `simulate` outlives its coordinator, which has a process of its own.
                status=1 if name in clinic.ON_RAY else -9,
                FEDRETINA_PLUGINS=str(CODE / "killer.py"),
                KILL_AFTER=clinic.KILLED[name],
                KILL_NOTE=str(note),
            )


def snapshot(parties):
    def printed_by(*words):
        options = {"env": parties.environment("coordinator"), "cwd": ROOT}
        return json.loads(subprocess.check_output([sys.executable, "-P", *words], **options))

    described = printed_by(surface.__file__)
    described["results"] = {name: surface.layout(ROOT / name) for name in clinic.COMMANDS}
    described["inspect"] = surface.fields(
        printed_by("-m", "fedretina_cli", *clinic.INSPECT.split())
    )
    run_id = clinic.read_json(ROOT / "deployed-exact/metrics.json")["run_id"]
    [tested] = (ROOT / "sites/north/results").iterdir()
    described["site results"] = {
        "east": surface.layout(ROOT / "sites/east/results" / run_id),
        "north": surface.layout(tested),
    }
    described["audit logs"] = {
        name: surface.audit_fields(clinic.read_lines(ROOT / "sites" / name / "audit.jsonl"))
        for name in ("east", "north")
    }
    surface.SNAPSHOT.write_text(_compact(described, 3) + "\n")


def _compact(value, levels, indent=""):
    """A line for each command's options, Python name or file."""
    if not levels or not isinstance(value, dict) or not value:
        return json.dumps(value)
    below = f"{indent} "
    lines = [f"{below}{json.dumps(k)}: {_compact(v, levels - 1, below)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def archive(_):
    patterns = [
        *(f"{name}/**/*" for name in [*clinic.INPUTS, *clinic.COMMANDS]),
        *("killed/**/*", "evaluated-at-east/metrics.json"),
        *("*.csv", "federation/*.toml", "federation/*.pem", "federation/sites/*.toml"),
        *("sites/*/*.toml", "sites/*/audit.jsonl", "sites/*/results/**/*", "caches/*/sites/**/*"),
    ]
    files = {path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()}
    private = ["PRIVATE KEY", sys.prefix, sys.base_prefix + "/lib", f"{Path.home()}/", "/tmp/"]
    with tarfile.open(clinic.ARCHIVE, "w:xz", preset=9) as packed:
        for path in sorted(files):
            for text in [*private, str(versions.CHECKOUT)]:
                assert text.encode() not in path.read_bytes(), f"{path} holds {text}"
            packed.add(path, path.relative_to(ROOT), filter=_without_owner)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


STEPS = {step.__name__: step for step in (inputs, local, on_ray, deployed, snapshot, archive)}

if __name__ == "__main__":
    ROOT.mkdir(parents=True, exist_ok=True)
    release = versions.extract_release(CODE)
    with versions.Parties(ROOT, defaultdict(lambda: release)) as running:
        for step in sys.argv[1:] or STEPS:
            STEPS[step](running)
