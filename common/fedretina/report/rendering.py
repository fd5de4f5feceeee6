"""From a page to its files: `report.html`, `plots/` and `tables/`."""

import base64
import functools
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fedretina.core.ownership import Inventory
from fedretina.report import PLOTS, TABLES, forgiving, widths
from fedretina.report.blocks import Cell, Page, Plot, Table
from fedretina.report.estimates import Estimate
from fedretina.report.words import listed, printable, without_paths
from fedretina.results.documents import REPORT
from fedretina.results.tables import write_csv

FORMAT = 1


def save_page(page: Page, folder: Path) -> None:
    inventory = Inventory(folder)

    def is_free(name: str) -> bool:
        with forgiving(f"The report's {name}"):
            inventory.check_free(name)
            return True
        return False

    blocks = [block for section in page.sections for block in section.blocks]
    drawn: dict[str, list[bytes]] = {}
    saved = set()
    for block in blocks:
        if isinstance(block, Table) and block.saved:
            if is_free(name := f"{TABLES}/{block.name}.csv"):
                with inventory.adding(name) as temporary:
                    _save_table(block, temporary)
                saved.add(name)
        elif isinstance(block, Plot):
            with forgiving(f"The plot {block.name!r}"):
                from fedretina.report.drawing import in_pairs, svg_of

                drawn[block.name] = [svg_of(panel) for panel in block.panels]
                if is_free(name := f"{PLOTS}/{block.name}.svg"):
                    inventory.write(name, in_pairs(drawn[block.name]))
                    saved.add(name)
    rooms = {widths.room_for(b) for b in blocks if isinstance(b, Table) and b.shown}
    template = _environment().get_template("page.html")
    html = template.render(page=page, drawn=drawn, saved=saved, rooms=sorted(rooms), format=FORMAT)
    inventory.write(REPORT, html.encode())


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters["base64"] = lambda content: Markup(base64.b64encode(content).decode())
    environment.filters |= {"listed": listed, "room": widths.room_for, "pathless": without_paths}
    environment.tests["long"] = widths.has_long_word
    return environment


def _save_table(table: Table, path: Path) -> None:
    """A column with intervals becomes three, even if too few cases leave them empty.

    Shares are fractions.
    """
    bounded = [
        any(isinstance(cell, Estimate) and (cell.bounds or cell.too_few) for cell in column)
        for column in zip(table.header, *table.rows, strict=True)
    ]
    header = [
        title + end
        for title, wide in zip(table.header, bounded, strict=True)
        for end in (("", " low", " high") if wide else ("",))
    ]
    rows = (
        [part for cell, wide in zip(row, bounded, strict=True) for part in _parts(cell, wide)]
        for row in table.rows
    )
    at = sum(3 if wide else 1 for wide in bounded[: len(bounded) - table.later])
    write_csv(
        path,
        [*header[:at], "format", *header[at:]],
        ([*row[:at], FORMAT, *row[at:]] for row in rows),
    )


def _parts(cell: Cell, wide: bool) -> Sequence[object]:
    value, bounds = (cell.value, cell.bounds) if isinstance(cell, Estimate) else (cell, None)
    return [value, *(bounds or (None, None))] if wide else [value]
