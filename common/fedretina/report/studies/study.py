"""What a study's folder holds, and the sections that every study has."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedretina.metrics.figures import Json
from fedretina.report.blocks import Block, Links, Listing, Page, Section, Table
from fedretina.report.local import FILE_NAMES, findings
from fedretina.report.result import Result
from fedretina.report.sections.card import RESEARCH_USE, versions
from fedretina.report.sections.settings import used_settings
from fedretina.report.words import counted, listed
from fedretina.results.documents import REPORT, RESULTS, read_study


@dataclass(frozen=True)
class Study:
    folder: Path
    about: Json
    # Each run's entry in `study.json`, with its result.
    runs: list[tuple[Json, Result]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        about = read_study(folder)
        return cls(folder, about, [(r, Result.read(folder / r["folder"])) for r in about["runs"]])

    def results(self) -> list[dict[str, str]]:
        with (self.folder / RESULTS).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def values_of(self, key: str) -> list[str]:
        """The models, say, in the study's order."""
        return list(dict.fromkeys(str(run[key]) for run, _ in self.runs if run[key] != ""))

    def tables(self) -> dict[str, Table]:
        def shown(table: Json) -> Table:
            # A line may break before an interval, but not inside one.
            rows = [[re.sub(" (to|±) ", "\xa0\\1\xa0", c) for c in row] for row in table["rows"]]
            return Table(table["name"], f"{table['title']}.", table["header"], rows, saved=False)

        return {table["name"]: shown(table) for table in self.about["tables"]}

    def page(
        self,
        title: str,
        summary: Sequence[str],
        sections: Sequence[Section],
        without: Collection[str] = (),
    ) -> Page:
        """`without` names the settings that the study overrules."""
        first = self.runs[0][1]
        extent = f"{counted(len(self.runs), 'run')} · seeds: {listed(self.values_of('seed'))}"
        reports = [
            path.relative_to(self.folder)
            for _, result in self.runs
            for path in sorted(result.folder.rglob(REPORT), key=lambda path: len(path.parts))
        ]
        links = Links([(path.parent.relative_to("runs").as_posix(), path) for path in reports])
        settings = used_settings(f"Settings of the first run, {first.folder.name}", first, without)
        files, differences = findings(self.folder), self.about.get("differences")
        about: list[Block] = [RESEARCH_USE, settings, versions(first.metrics)]
        return Page(
            title=title,
            subtitle=f"{listed(first.classes)} · {extent} · {self.folder.resolve().name}",
            summary=summary,
            warnings=self.about["warnings"],
            private=[FILE_NAMES] * bool(files.blocks),
            sections=[
                *sections,
                Section(
                    "How this differs from the paper", [Listing(differences)] if differences else []
                ),
                Section("Use, settings and versions", about),
                files,
                Section("Each run's own report", [links] if reports else []),
            ],
        )
