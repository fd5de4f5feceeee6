"""The settings of any run that has sites: how many, and how long to wait for them."""

from typing import Annotated

from pydantic import Field

from fedretina.settings.fields import Count, Options, Positive, matching


class Attendance(Options):
    clients: Count = Field(10, description="The number of sites.")
    quorum: Count | None = Field(
        None, description="The fewest sites with which the run goes on. Default: all of them."
    )
    workers: Count | None = Field(None, description="Ray workers. Default: one per core.")
    ray_address: Annotated[str, matching(r"[^\s/]+:\d{1,5}", "give it as HOST:PORT")] | None = (
        Field(None, description="An existing Ray cluster to work on, as HOST:PORT.")
    )
    join_timeout: Positive = Field(600.0, description="Seconds to wait for the sites to connect.")
    prepare_timeout: Positive = Field(
        21600.0, description="Seconds that a site may take to read its images."
    )
    reply_timeout: Positive = Field(3600.0, description="Seconds that a site may take to reply.")
