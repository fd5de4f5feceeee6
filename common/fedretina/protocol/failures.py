"""All that leaves a site when it fails: a code. The cause stays in the site's log."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field

from fedretina.core.errors import DataError, InputError, OtherWeightsError, WeightsError
from fedretina.core.records import Record

Code = Literal[
    "refused",
    "bad-data",
    "other-weights",
    "no-weights",
    "bad-settings",
    "bad-request",
    "internal-error",
]
# The line of a site's policy that refused a request; `recipe` is the run's own first request.
Rule = Literal[
    "role",
    "until",
    "tasks",
    "classes",
    "models",
    "scopes",
    "strategies",
    "second-moments",
    "group-columns",
    "max-local-epochs",
    "max-micro-batch",
    "max-requests",
    "recipe",
]


class BadRequestError(Exception):
    """The site does not understand a request."""


class RefusedError(InputError):
    """The site understands a request, and its policy does not allow it."""

    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(reason)
        self.rule = rule


def require(holds: bool, rule: Rule, reason: str) -> None:
    if not holds:
        raise RefusedError(rule, reason)


def require_among(rule: Rule, asked: str, allowed: Collection[str]) -> None:
    listed = ", ".join(allowed) or "nothing"
    require(asked in allowed, rule, f"{asked[:200]!r} was asked for; `{rule}` allows {listed}.")


def require_at_most(rule: Rule, asked: int, allowed: int) -> None:
    require(asked <= allowed, rule, f"{asked} was asked for; `{rule}` is {allowed}.")


# In order: the first kind that an error is of gives its code.
_CODES: dict[Code, tuple[type[Exception], str]] = {
    "refused": (RefusedError, "its policy does not allow the request"),
    "bad-data": (DataError, "its images or labels cannot be used"),
    "other-weights": (OtherWeightsError, "its backbone weights differ from the coordinator's"),
    "no-weights": (WeightsError, "it has no usable weights for the model"),
    "bad-settings": (InputError, "its own settings are wrong"),
    "bad-request": (BadRequestError, "it did not understand the request; compare the versions"),
    "internal-error": (Exception, "it met an unexpected error"),
}


class Failure(Record):
    code: Code = Field(description="the kind of failure, from a fixed list")
    rule: Rule | None = Field(None, description="the policy's setting that refused, by name")

    @classmethod
    def of(cls, error: Exception) -> Self:
        code = next(code for code, (kind, _) in _CODES.items() if isinstance(error, kind))
        return cls(code=code, rule=error.rule if isinstance(error, RefusedError) else None)

    def __str__(self) -> str:
        return f"error {self.code}: {_CODES[self.code][1]}" + (
            f" (`{self.rule}`)" if self.rule else ""
        )
