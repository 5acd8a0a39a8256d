"""A transform that changes nothing, and makes a job last until it is interrupted."""

import time
from pathlib import Path

from monai.transforms import MapTransform


class Waitd(MapTransform):
    """Slows training down once the last fit in `folder` has begun, for as long as `hold` exists."""

    def __init__(self, keys, folder, hold):
        super().__init__(keys)
        self.last_fit, self.hold = Path(folder, "tensorboard/everyone"), Path(hold)

    def __call__(self, item):
        if self.hold.exists() and self.last_fit.exists():
            time.sleep(0.4)
        return item
