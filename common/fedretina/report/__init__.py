"""`report.html`: a result folder as one page that a clinician can read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedretina.core.errors import InputError
from fedretina.core.storage import WriteError

PLOTS, TABLES = "plots", "tables"
_LOG = logging.getLogger(__name__)


def write_report(folder: Path) -> None:
    """Writes the page, its plots and its tables, from the folder's own files alone.

    The result is finished by now, so a failure here is a logged warning, never an error. A
    file that is the user's own, or that they have edited, is left as it is.
    """
    with forgiving(f"The report of {folder}"):
        from fedretina.report.pages import page_of
        from fedretina.report.rendering import save_page

        save_page(page_of(folder), folder)


@contextmanager
def forgiving(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, WriteError) as error:
        _LOG.warning("Warning: %s could not be made. %s The result is whole.", what, error)
    except Exception as error:
        _LOG.warning("Warning: %s could not be made (%r). The result is whole.", what, error)
