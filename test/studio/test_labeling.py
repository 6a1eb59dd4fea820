import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from oiparts_ros.errors import InputError
from oiparts_ros.studio.labeling import (
    IMAGE_EXPIRED,
    MAX_SNAPSHOT_COUNT,
    SnapshotCache,
    pack_labels,
    unpack_labels,
)


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2)))
def test_packed_labels_round_trip_only_at_their_own_size(labels):
    height, width = labels.shape
    assert np.array_equal(unpack_labels(pack_labels(labels), height, width), labels)
    for wrong_height in (height - 1, height + 1):
        with pytest.raises(InputError, match="do not fit"):
            unpack_labels(pack_labels(labels), wrong_height, width)


def test_the_least_recently_used_snapshot_is_evicted():
    cache = SnapshotCache()
    images = [np.full((2, 2, 3), value, np.uint8) for value in range(MAX_SNAPSHOT_COUNT + 1)]
    keys = [cache.add_image(rgb) for rgb in images[:-1]]
    cache.get_image(keys[0])
    cache.add_image(images[-1])
    assert np.array_equal(cache.get_image(keys[0]), images[0])
    with pytest.raises(InputError, check=lambda error: error.code == IMAGE_EXPIRED):
        cache.get_image(keys[1])
