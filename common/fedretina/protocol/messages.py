"""Every request that a site can get, and every reply that it can give.

No request names a path, and no reply names a file or a patient.
"""

from typing import ClassVar, Generic, TypeVar

from fedretina.core.records import Array, Record, Sums, Tensors
from fedretina.learning.head import Head, Scaling
from fedretina.learning.local import LocalPlan, LocalResult
from fedretina.learning.model import ModelCard
from fedretina.learning.moments import Moments
from fedretina.learning.probing import Probed
from fedretina.learning.temperature import LossGrid
from fedretina.metrics.summary import Summary, Tally
from fedretina.settings.pipeline import View
from fedretina.settings.recipe import Recipe

Reply = TypeVar("Reply", bound=Record, covariant=True)


class Request(Record, Generic[Reply]):
    # Flower's message type.
    category: ClassVar[str]
    answered_by: ClassVar[type[Record]]


class Census(Record):
    """A site's images by class, and the backbone that it holds."""

    fingerprint: str
    # A hash of the manifest and the run's id: it shows a change, and nothing else.
    manifest: str
    train: Array
    val: Array
    test: Array
    second_moments: bool
    synthetic: bool
    notes: tuple[str, ...]


class Prepare(Request[Census]):
    """Freeze the manifest and fill the cache."""

    category = "query"
    answered_by = Census
    recipe: Recipe
    fingerprint: str


class Describe(Request[Moments]):
    """Sum the training features and, given class weights, their second moments."""

    category = "query"
    answered_by = Moments
    class_weights: Array | None = None


class Probe(Request[Probed]):
    """Sum each head's validation losses and, if asked, its training loss and gradient."""

    category = "train"
    answered_by = Probed
    heads: tuple[Head, ...]
    class_weights: Array
    slopes: bool


class Stepped(Record):
    validation: Tally
    trained: LocalResult | None


class Step(Request[Stepped]):
    """Score the shared model on validation patients and, given a plan, train on from it."""

    category = "train"
    answered_by = Stepped
    round: int
    parameters: Tensors
    scaling: Scaling
    plan: LocalPlan | None = None
    # The last round whose reply from this site was used: the site trains on from its memory of it.
    remembered: int = 0


class Validated(Sums):
    tally: Tally
    grid: LossGrid


class Validate(Request[Validated]):
    """Score the chosen model on validation patients, for its temperature and its threshold."""

    category = "evaluate"
    answered_by = Validated
    parameters: Tensors
    class_weights: Array


class Tested(Record):
    shared: Summary
    # The same patients, scored by a head made from this site's images alone.
    alone: Summary | None


class Finish(Request[Tested]):
    """Take the final model, and score it on test patients, once."""

    category = "evaluate"
    answered_by = Tested
    card: ModelCard
    parameters: Tensors
    alone: bool


class Audited(Record):
    # One summary for each view that was asked for.
    views: tuple[Summary, ...]
    groups: dict[str, tuple[Summary, ...]]
    synthetic: bool
    notes: tuple[str, ...]


class Audit(Request[Audited]):
    """Score a model on the site's test images in each view. The first view is the clean one."""

    category = "evaluate"
    answered_by = Audited
    card: ModelCard
    backbone: Tensors
    head: Head
    views: tuple[View, ...]
    seed: int
    group_by: str | None
    # The views that each group is scored in, by position.
    group_views: tuple[int, ...]
    min_group: int
