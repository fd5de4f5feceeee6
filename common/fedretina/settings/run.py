"""Every setting of a training run."""

from typing import Annotated

from pydantic import Field

from fedretina.settings.attendance import Attendance
from fedretina.settings.fields import Amount, Count, Device, LocalPath, Positive, matching
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Recipe

_ABOVE_ZERO = r"(?=[\d.]*[1-9])(\d{1,6}\.?\d*|\.\d+)(e-?\d)?"
Partition = Annotated[
    str,
    matching(
        rf"iid|site|shards:[1-9]\d{{0,5}}|dirichlet:{_ABOVE_ZERO}",
        "choose iid, site, shards:K or dirichlet:ALPHA, with K and ALPHA above 0",
    ),
]
# Each site names its own data, so these mean nothing to a deployed coordinator.
LOCAL_ONLY = {
    *Reading.model_fields,
    "data",
    "partition",
    "epochs",
    "workers",
    "ray_address",
    "device",
}

# These may change on resuming. The data and the weights are compared by their hashes.
FREE_ON_RESUMING = {
    *Attendance.model_fields,
    "device",
    "weights",
    "data",
    "test",
    "labels",
    "test_labels",
}


class Settings(Attendance, Reading, Recipe):
    data: tuple[LocalPath, ...] = Field((), description="The image folders.")
    weights: LocalPath | None = Field(
        None, description="A local weights file or folder, in place of the download."
    )
    device: Device = "auto"
    partition: Partition = Field(
        "iid",
        description="How one folder is dealt to sites: iid, shards:K, dirichlet:ALPHA, or site "
        "for the label table's column of that name.",
    )
    fraction: Positive = Field(1.0, le=1, description="The share of sites that train each round.")
    rounds: Count | None = Field(
        None,
        description="Rounds of training. Default: 14 for exact (60 without second moments), 30 "
        "for a head by local steps, else 10.",
    )
    epochs: Count | None = Field(
        None, description="Passes over the images in pooled training. Default: --rounds."
    )
    mu: Amount = Field(0.2, description="FedProx's pull toward the shared model.")
    alone: bool = Field(
        True, description="Also score, at each site, a head made from its own images alone."
    )

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))
