from unittest.mock import Mock

import torch

from oiparts_ros.evaluation.evaluator import CachedBackbone

MAP_BYTES = 16
A, B, C = torch.arange(3.0 * 4 * 6 * 3).view(3, 1, 4, 6, 3)


def create_mock_backbone():
    return Mock(side_effect=lambda pixels, prompt: torch.full((2, 2, 1), pixels.sum()))


def test_the_key_is_content_shape_and_prompt():
    cached = CachedBackbone(backbone := create_mock_backbone(), 1000)
    cached(A.flip(2), "mug").zero_()
    assert cached(A.flip(2), "mug")[0, 0] == A.sum()
    assert backbone.call_count == 1
    for call in [
        (A, "mug"),
        (A.view(1, 6, 4, 3), "mug"),
        (A, "cup"),
    ]:
        cached(*call)
    assert backbone.call_count == 4


def test_the_least_recently_used_map_is_evicted_first():
    cached, call_counts = CachedBackbone(backbone := create_mock_backbone(), 2 * MAP_BYTES), []
    for pixels in (A, B, A, C, A, B):
        cached(pixels, "mug")
        call_counts.append(backbone.call_count)
    assert call_counts == [1, 2, 2, 3, 3, 4]


def test_a_map_larger_than_the_cache_is_still_returned():
    assert CachedBackbone(create_mock_backbone(), 0)(B, "mug")[0, 0] == B.sum()
