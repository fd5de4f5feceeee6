"""All that leaves a site when it fails: a code. The cause stays in the site's log."""

from typing import Literal, Self

from fedretina.errors import DataError, InputError, OtherWeightsError, WeightsError
from fedretina.records import Record

Code = Literal[
    "bad-data", "other-weights", "no-weights", "bad-settings", "bad-request", "internal-error"
]


class BadRequestError(Exception):
    """The site does not understand a request."""


# In order: the first kind that an error is of gives its code.
_CODES: dict[Code, tuple[type[Exception], str]] = {
    "bad-data": (DataError, "its images or labels cannot be used"),
    "other-weights": (OtherWeightsError, "its backbone weights differ from the coordinator's"),
    "no-weights": (WeightsError, "it has no usable weights for the model"),
    "bad-settings": (InputError, "its own settings are wrong"),
    "bad-request": (BadRequestError, "it did not understand the request; compare the versions"),
    "internal-error": (Exception, "it met an unexpected error"),
}


class Failure(Record):
    code: Code

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(code=next(code for code, (kind, _) in _CODES.items() if isinstance(error, kind)))

    def __str__(self) -> str:
        return f"error {self.code}: {_CODES[self.code][1]}"
