"""`metrics.json` of a comparison: two models on the same patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from fedretina.core.errors import DataError, InputError
from fedretina.core.records import Record
from fedretina.data.flow import Flow
from fedretina.data.manifest import Exclusion
from fedretina.learning.model import ModelCard, StoredModel
from fedretina.metrics.figures import Json
from fedretina.protocol.requests.compare import Compared
from fedretina.protocol.sent_models import ORDINALS, told_apart
from fedretina.results.documents import Figures, Metrics, Referral
from fedretina.results.model_file import FILE_NAME, open_model
from fedretina.results.warnings import about_test
from fedretina.settings.operating import AtPrevalence, check_referral

_REMEDY = "Give other images, or train both models with the same --seed and fractions."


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


@dataclass(frozen=True)
class Contest:
    """Two models that can be compared."""

    runs: Sequence[Path]
    models: Sequence[StoredModel]
    # One for both, or their predictive values would differ for that reason alone.
    prevalence: float | None

    @classmethod
    def open(cls, first: Path, second: Path, settings: AtPrevalence) -> Self:
        models = [open_model(first), open_model(second)]
        cards = [model.card for model in models]
        if len({(card.task, card.classes) for card in cards}) > 1:
            a, b = (f"{card.task} ({', '.join(card.classes)})" for card in cards)
            raise InputError(f"{first} is for {a}, and {second} for {b}. Give models of one task.")
        check_referral(settings, cards[0].classes)
        agreed = cards[0].prevalence if cards[0].prevalence == cards[1].prevalence else None
        return cls([first, second], models, settings.prevalence or agreed)

    @property
    def cards(self) -> list[ModelCard]:
        return [model.card for model in self.models]

    @property
    def inputs(self) -> list[Path]:
        return [*self.runs, *(model.backbone.path for model in self.models)]

    def metrics(
        self,
        total: Compared,
        by_site: Mapping[str, Json | None],
        notes: Sequence[str],
        *,
        synthetic: bool,
        **fields: object,
    ) -> ComparisonMetrics:
        card = self.cards[0]
        if not total.agreement.any():
            raise DataError(
                " ".join(["No image is left that neither model was fitted on.", _REMEDY, *notes])
            )
        first, second = (about_test(a.images, card.classes) for a in (total.first, total.second))
        # Each model has its own rule for its threshold.
        referral = Referral.of(card)
        models = zip(_names(self.runs), self.cards, strict=True)
        return ComparisonMetrics.of_model(
            card,
            [*notes, *told_apart(first, second)],
            synthetic=synthetic or self.cards[1].synthetic,
            run_id=None,
            threshold=None,
            left_out=left_out_of(total.flow),
            flow=total.flow.table(),
            referral=referral
            and referral.replace(rule=None, target=None, prevalence=self.prevalence),
            comparison=Comparison(
                models=[NamedModel(name=name, card=card) for name, card in models],
                sites=by_site,
                **total.figures(card.classes, self.prevalence, drawn=True),
            ),
            **fields,
        )


def left_out_of(flow: Flow) -> int:
    return int(flow.excluded[get_args(Exclusion).index("seen")])


def _names(runs: Sequence[Path]) -> Sequence[str]:
    """Each run folder's name, with its parent's if they are alike."""
    paths = [run.absolute().parent if run.name == FILE_NAME else run.resolve() for run in runs]
    for depth in (1, 2):
        if len(set(names := ["/".join(path.parts[1:][-depth:]) for path in paths])) > 1:
            return names
    return ORDINALS
