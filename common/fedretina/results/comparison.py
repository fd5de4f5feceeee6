"""`metrics.json` of a comparison: two models on the same patients."""

from fedretina.core.records import Record
from fedretina.learning.model import ModelCard
from fedretina.results.documents import Figures, Metrics


class NamedModel(Record):
    # Its run folder's name, never a full path.
    name: str
    card: ModelCard


class Agreement(Record):
    """The images, by which of the two models answered rightly."""

    both: int
    only_first: int
    only_second: int
    neither: int


class Paired(Record):
    first: Figures
    second: Figures
    # Each figure of the second less that of the first, with its paired interval.
    difference: Figures
    agreement: Agreement


class Comparison(Paired):
    models: tuple[NamedModel, NamedModel]
    # None for a site that withholds its figures.
    sites: dict[str, Paired | None]


class ComparisonMetrics(Metrics):
    comparison: Comparison
