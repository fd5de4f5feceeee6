"""Follows docs/deployment.md as written: guide.py FOLDER, which holds each site's `images`.

Each party has a folder in place of a machine. Only a site's name is put into the commands.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from deployed import FEDRETINA, SITES, Processes
from flower import wait_until

GUIDE = Path(__file__).parents[1] / "docs" / "deployment.md"
STUDY = GUIDE.with_name("study.md")


def commands(text):
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def documented(name):
    """The Python file of that name, as the manual gives it."""
    pages = "".join(page.read_text(encoding="utf-8") for page in GUIDE.parent.glob("*.md"))
    return re.search(rf"```python\n(# {name}\n.*?)```", pages, re.DOTALL)[1]


def study_section(title):
    """The commands of a part of docs/study.md, as lists of arguments."""
    text = STUDY.read_text(encoding="utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]
    return [shlex.split(line)[1:] for line in commands(text)]


def write_plan(folder, model):
    """That page's plan, with a small backbone and groups small enough for a few patients."""
    plan = re.search(r"```toml\n(.*?)```", STUDY.read_text(encoding="utf-8"), re.DOTALL)[1]
    plan += "min-group = 2\n"
    (folder / "plan.toml").write_text(plan + "".join(f"{k} = '{v}'\n" for k, v in model.items()))


def missing_from_paper(folder):
    """The files that the page promises, and that are not there."""
    named = re.findall(r"`(paper/\S+\.\w+)`", STUDY.read_text(encoding="utf-8"))
    assert len(named) > 10
    return [name for name in named if not (folder / name).is_file()]


def follow(root):
    text = GUIDE.read_text()
    lines = commands(text[text.index("## The first run") : text.index("## Commands and files")])
    hub, cards = root / "coordinator", []
    hub.mkdir()
    with Processes(root) as processes:

        def do(line, folder):
            name = f"{len(processes.running):02}-{folder.name}"
            process = processes.start(name, [*FEDRETINA, *shlex.split(line)[1:]], cwd=folder)
            if line.split()[2] != "up":
                assert process.wait() == 0, f"{line}\n{processes.log(name)}"
            return name

        admit = next(line for line in lines if "add-site" in line)
        for line in lines:
            if line.split()[1] == "site":
                if "site up" in line or "site check" in line:
                    while cards:
                        shutil.copy(cards.pop(), hub)
                        do(admit, hub)
                for site in SITES:
                    sent = "roster.toml" if "site trust" in line else "kit.toml"
                    shutil.copy(hub / "federation" / sent, root / site)
                    do(line.replace("north", site), root / site)
                    if "site init" in line:
                        cards.append(max((root / site).glob("*/card.toml"), key=os.path.getmtime))
            elif line != admit:
                name = do(line, hub)
                if "federation up" in line:
                    wait_until(lambda name=name: "is up" in processes.log(name))


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
