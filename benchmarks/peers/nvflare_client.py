"""The training script of the NVIDIA FLARE baseline, on the Client API."""

from functools import partial

import nvflare.client as flare
from frozen_backbone import Scans, backbone, feature_batches
from local_training import train_head
from peer_job import current_job


def main() -> None:
    flare.init()
    job = current_job()
    site = job.sites.index(flare.get_site_name())
    scans = Scans(job.training_images(site))
    backbone()
    while flare.is_running():
        shared = flare.receive()
        batches = partial(feature_batches, scans)
        head, loss = train_head(shared.params, batches, len(scans), shared.current_round + 1, site)
        # FLARE weights each site by this number.
        weight = {"NUM_STEPS_CURRENT_ROUND": len(scans)}
        flare.send(flare.FLModel(params=head, metrics={"train_loss": loss}, meta=weight))


if __name__ == "__main__":
    main()
