"""Downloads a MedMNIST set through its makers' package, which knows the address and checksum."""

import tempfile
from pathlib import Path

from fedretina.errors import InputError, RunError

# Each set's task.
DATA_SETS = {"octmnist": "oct", "retinamnist": "dr"}
SIZES = (28, 64, 128, 224)


def download(name: str, size: int, out: Path) -> str:
    """Returns the licence that the package gives for the set."""
    if name not in DATA_SETS:
        raise InputError(f"There is no data set {name!r}: choose {' or '.join(DATA_SETS)}.")
    if size not in SIZES:
        raise InputError(f"--size cannot be {size}: choose one of {', '.join(map(str, SIZES))}.")
    try:
        import medmnist  # type: ignore[import-untyped]
    except ImportError:
        raise InputError(
            "Downloading needs the medmnist package: pip install 'fedretina[medmnist]'"
        ) from None
    about, ending = medmnist.INFO[name], "" if size == SIZES[0] else f"_{size}"
    out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the result, so that a finished download is only renamed.
    with tempfile.TemporaryDirectory(prefix=".fedretina-", dir=out.parent) as folder:
        try:
            # The package also loads one split into memory, so it is asked for a small one.
            getattr(medmnist, about["python_class"])("test", download=True, root=folder, size=size)
        except RuntimeError as error:
            # The package turns everything into this error, even Ctrl-C.
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None
            raise RunError(
                f"{name} could not be downloaded ({error.__context__}). Download "
                f"{about['url' + ending]} on a machine with internet, and give that file as DATA."
            ) from None
        Path(folder, f"{name}{ending}.npz").replace(out)
    return str(about["license"])
