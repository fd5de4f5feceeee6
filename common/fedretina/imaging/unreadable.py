"""Why a file gives no pixels, and the limits that are checked before any is decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_MEGAPIXELS = 100
MOST_FRAMES = 2000


class UnreadableImageError(Exception):
    """Says why a file gives no pixels."""


class TooLargeError(UnreadableImageError):
    """The file's header is past a limit."""


class NoPictureError(UnreadableImageError):
    """A sound DICOM file of another kind, such as a report."""


def too_many_pixels() -> TooLargeError:
    return TooLargeError(f"it has more than {MOST_MEGAPIXELS} megapixels, the limit for a frame")


def check_limits(width: int, height: int, frames: int = 1) -> None:
    if width * height > MOST_MEGAPIXELS * 10**6:
        raise too_many_pixels()
    if frames > MOST_FRAMES:
        raise TooLargeError(f"it has more than {MOST_FRAMES:,} frames, the limit for a volume")


@contextmanager
def as_unreadable() -> Iterator[None]:
    """On damaged input, Pillow, pydicom and zipfile raise almost every kind of exception."""
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImageError(error.strerror) from None
        said = " ".join(str(error).split()) or type(error).__name__
        raise UnreadableImageError(f"it is damaged or truncated ({said[:200]})") from None
