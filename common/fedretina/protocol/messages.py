"""Every request that a site can get, and every reply that it can give.

No request names a path, and no reply names a file or a patient.
"""

from typing import ClassVar, Generic, TypeVar

from fedretina.learning.scaling import FeatureSums, Scaling
from fedretina.learning.sgd import LocalPlan, LocalResult
from fedretina.metrics.summary import Summary, Tally
from fedretina.records import Array, Record, Tensors
from fedretina.settings.recipe import Recipe

Reply = TypeVar("Reply", bound=Record, covariant=True)


class Request(Record, Generic[Reply]):
    # Flower's message type.
    category: ClassVar[str]
    answered_by: ClassVar[type[Record]]


class Census(Record):
    """A site's images by class, and the backbone that it holds."""

    fingerprint: str
    train: Array
    val: Array
    test: Array
    synthetic: bool
    notes: tuple[str, ...]


class Prepare(Request[Census]):
    """Freeze the manifest and fill the cache."""

    category = "query"
    answered_by = Census
    recipe: Recipe
    fingerprint: str


class Moments(Record):
    features: FeatureSums


class Describe(Request[Moments]):
    """Sum the training features."""

    category = "query"
    answered_by = Moments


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


class Tested(Record):
    shared: Summary


class Finish(Request[Tested]):
    """Score the chosen model on test patients, once."""

    category = "evaluate"
    answered_by = Tested
    parameters: Tensors
    scaling: Scaling
    threshold: float | None
