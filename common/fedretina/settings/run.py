"""Every setting of a training run."""

from typing import Annotated

from pydantic import Field

from fedretina.settings.fields import Amount, Count, Device, LocalPath, Positive, matching
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Recipe

_ABOVE_ZERO = r"(?=[\d.]*[1-9])(\d{1,6}\.?\d*|\.\d+)(e-?\d)?"
Partition = Annotated[
    str,
    matching(
        rf"iid|shards:[1-9]\d{{0,5}}|dirichlet:{_ABOVE_ZERO}",
        "choose iid, shards:K or dirichlet:ALPHA, with K and ALPHA above 0",
    ),
]


class Settings(Reading, Recipe):
    data: tuple[LocalPath, ...] = Field((), description="The image folders.")
    weights: LocalPath | None = Field(
        None, description="A local weights file, in place of the download."
    )
    device: Device = Field("auto", description="Where the backbone runs: auto, cpu or cuda.")
    partition: Partition = Field(
        "iid", description="How one folder is dealt to sites: iid, shards:K or dirichlet:ALPHA."
    )
    clients: Count = Field(10, description="The number of sites.")
    fraction: Positive = Field(1.0, le=1, description="The share of sites that train each round.")
    rounds: Count = Field(30, description="Rounds of training.")
    epochs: Count = Field(
        default_factory=lambda given: given["rounds"],
        description="Passes over the images in pooled training. Default: --rounds.",
    )
    mu: Amount = Field(0.2, description="FedProx's pull toward the shared model.")
    workers: Count | None = Field(None, description="Ray workers. Default: one per core.")
    join_timeout: Positive = Field(600.0, description="Seconds to wait for the sites to connect.")
    prepare_timeout: Positive = Field(
        21600.0, description="Seconds that a site may take to read its images."
    )
    reply_timeout: Positive = Field(3600.0, description="Seconds that a site may take to reply.")

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))
