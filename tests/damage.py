"""What a failing disk or a broken copy does to a file."""

import json
import os

import safetensors.numpy
from safetensors import safe_open


def overwrite(path, start, change, count):
    with path.open("r+b") as file:
        file.seek(start)
        changed = bytes(map(change, file.read(count)))
        file.seek(start)
        file.write(changed)


def _zeroed(path):
    size = path.stat().st_size
    overwrite(path, size // 2, lambda _: 0, size // 4)


DAMAGES = {
    "zeroed": _zeroed,
    "flipped": lambda path: overwrite(path, path.stat().st_size // 2, lambda byte: byte ^ 0x40, 1),
    "shortened": lambda path: os.truncate(path, path.stat().st_size // 2),
    "missing": lambda path: path.unlink(),
}


def card_in(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["fedretina"])


def save_without_digest(path, card):
    tensors = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(tensors, {"fedretina": json.dumps(card)}))


def zero_in(path, tensor):
    content = path.read_bytes()
    start = content.index(safetensors.numpy.load(content)[tensor].tobytes())
    overwrite(path, start, lambda _: 0, 16)
