"""`demo`: three imaginary clinics with generated images, each short of some class."""

from pathlib import Path

from fedretina.progress import Progress
from fedretina.runs.folder import check_free
from fedretina.settings.layers import compose
from fedretina.synthetic.oct_folder import write_oct_folder
from fedretina_simulation.local_runs import simulate

_OCT_PATIENTS = {
    "retina-clinic": {"CNV": 100, "DRUSEN": 70, "NORMAL": 20},
    "diabetes-centre": {"DME": 110, "NORMAL": 50},
    "screening-van": {"CNV": 20, "DME": 10, "DRUSEN": 50, "NORMAL": 70},
}


def oct_demo(out: Path, *, seed: int, overwrite: bool, progress: Progress) -> Path:
    """Returns the run folder."""
    run = out / "oct"
    check_free(run, overwrite=overwrite)
    folders = [out / "synthetic-oct" / name for name in _OCT_PATIENTS]
    for number, (folder, patients) in enumerate(zip(folders, _OCT_PATIENTS.values(), strict=True)):
        progress("Drawing synthetic scans", number, len(folders))
        write_oct_folder(folder, patients, seed=seed, first_patient=1000 * (number + 1))
    progress("Drawing synthetic scans", len(folders), len(folders))
    settings = compose({"data": folders, "seed": seed, "test_fraction": 0.2})
    simulate(settings, run, overwrite=overwrite, progress=progress)
    return run
