from copy import copy
from hashlib import sha256
from math import inf

import pytest
from cachetools import cached

from oiparts_ros.evaluation.evaluator import CachedBackbone


@pytest.fixture(scope="session")
def models(models):
    """The real networks, which encode each distinct image once for all of these tests."""
    sam = copy(models.sam)
    memoize = cached({}, key=lambda image: (sha256(image.cpu().numpy().tobytes()).digest(), image.shape))
    sam.encode_image = memoize(sam.encode_image)
    return models._replace(backbones=tuple(CachedBackbone(each, inf) for each in models.backbones), sam=sam)
