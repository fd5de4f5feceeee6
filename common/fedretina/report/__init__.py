"""`report.html`: a result folder as one page that a clinician can read."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedretina.results.documents import REPORT

PLOTS, TABLES = "plots", "tables"
_LOG = logging.getLogger(__name__)


def write_report(folder: Path) -> None:
    """Writes the page, its plots and its tables, from the folder's own files alone.

    The result is finished by now, so a failure here is a logged warning, never an error.
    """
    with forgiving(f"The report of {folder}"):
        from fedretina.report.pages import page_of
        from fedretina.report.rendering import save_page

        save_page(page_of(folder), folder)


def remove_report(folder: Path) -> None:
    """For a folder that is filled anew, so that no earlier result shows through."""
    (folder / REPORT).unlink(missing_ok=True)
    for part in (PLOTS, TABLES):
        shutil.rmtree(folder / part, ignore_errors=True)


@contextmanager
def forgiving(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _LOG.warning("Warning: %s could not be made (%r). The result is whole.", what, error)
