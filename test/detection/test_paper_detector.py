import numpy as np
import pytest
from helpers.synthetic_frames import compute_iou, create_cup_view

from oiparts_ros import Segmenter
from oiparts_ros.backbones import Models

CUP = create_cup_view()


@pytest.mark.parametrize("refine", [False, True])
def test_parts_are_found_in_a_mirrored_image(models, refine):
    settings = {"backbones": ["dinov2", "dinov2"], "tokens": 400, "refine": refine}
    segmenter = Segmenter("paper", loaded=Models(models.backbones * 2, None), **settings)
    segmenter.teach_views("cup", [CUP])
    result = segmenter.segment(CUP.rgb[:, ::-1])
    assert min(compute_iou(result.labels == id_, CUP.labels[:, ::-1] == id_) for id_ in (1, 2)) > 0.7
    assert [part.area for part in result.parts] == np.bincount(result.labels.ravel())[1:].tolist()
    assert all(0.85 * 768 - 2 <= count <= 768 for count in segmenter.count_channels("cup").values())
    segmenter.forget("cup")
    assert not segmenter.segment(CUP.rgb).labels.any()
