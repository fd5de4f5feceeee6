"""Image files to features with timm and a DataLoader, in float32.

Arguments: a JSON list of image paths, and the .npy file to write. Prints the seconds taken, which
leave out the imports and take in the loading of the model.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from frozen_backbone import Scans, backbone
from torch.utils.data import DataLoader


def main(listing: Path, out: Path) -> None:
    scans = Scans([(path, 0) for path in json.loads(listing.read_text())])
    start = time.perf_counter()
    # On few cores, loader processes only take time from the network. Small batches run faster.
    loader = DataLoader(scans, batch_size=16, num_workers=torch.get_num_threads() // 4)
    model = backbone()
    with torch.inference_mode():
        features = torch.cat([model(images) for images, _ in loader])
    np.save(out, features.numpy())
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
