"""How often `--precision bfloat16` and `--precision float32` predict the same."""

from benchmarks.bench import Bench
from benchmarks.commands import FEDRETINA, run
from benchmarks.library import read_csv
from benchmarks.results import Figure, Result
from fedretina.core.machine import fastest_precision

_SMALLEST_SHARE = 0.99


def measure(bench: Bench) -> Result:
    native = fastest_precision("cpu") == "bfloat16"
    remark = "" if native else " This CPU has no bfloat16, so torch emulates it."
    kermany = bench.data / "kermany"
    images, tables = (bench.data / "idrid" / n for n in ("1. Original Images", "2. Groundtruths"))
    runs: dict[str, list[object]] = {
        "OCT, the paper's recipe": [kermany, "--preset", "oct-paper"],
        "OCT, the defaults": [kermany],
        "IDRiD, the defaults": [
            *(images / "a. Training Set", "--task", "dr", "--test", images / "b. Testing Set"),
            *("--labels", tables / "a. IDRiD_Disease Grading_Training Labels.csv"),
            *("--test-labels", tables / "b. IDRiD_Disease Grading_Testing Labels.csv"),
        ],
    }
    return Result(
        method="`fedretina train` runs once in each precision, so that features, head and any "
        f"threshold all come from it; the two predictions.csv files are compared.{remark}",
        figures=[_agreement(bench, name, arguments) for name, arguments in runs.items()],
    )


def _agreement(bench: Bench, name: str, arguments: list[object]) -> Figure:
    fast = _predictions(bench, [*arguments, "--precision", "bfloat16"])
    exact = _predictions(bench, [*arguments, "--precision", "float32"])
    same = sum(fast[path] == prediction for path, prediction in exact.items())
    return Figure(
        what=f"Test predictions on which bfloat16 agrees with float32: {name}",
        value=f"{same} of {len(exact)}, {same / len(exact):.1%}",
        target=f"at least {_SMALLEST_SHARE:.0%}",
        met=same >= _SMALLEST_SHARE * len(exact),
    )


def _predictions(bench: Bench, arguments: list[object]) -> dict[str, str]:
    folder = bench.new_folder()
    run([*FEDRETINA, "train", *arguments, "--out", folder / "run"], folder)
    return {row["path"]: row["prediction"] for row in read_csv(folder / "run" / "predictions.csv")}
