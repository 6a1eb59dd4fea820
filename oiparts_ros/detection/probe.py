"""The start on a GPU: a generated frame captures every stage as a CUDA graph, and checks the graphs."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import torch
from torch import Tensor

from oiparts_ros.arrays import Labels
from oiparts_ros.backbones.network import generate_calibration_images
from oiparts_ros.backbones.sam import Sam
from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.detection.candidates import Candidate, CandidateBatch
from oiparts_ros.detection.close_up import CloseUp
from oiparts_ros.detection.exemplars import extract_view_features
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.result_builder import Instance, ResultBuilder
from oiparts_ros.detection.search import FrameSearch
from oiparts_ros.detection.support import SupportModel
from oiparts_ros.geometry.rois import get_full_roi
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import View
from oiparts_ros.results import Legend
from oiparts_ros.settings import Settings
from oiparts_ros.utils.cuda_graphs import capture_graphs
from oiparts_ros.utils.devices import read_tensors

_CAMERA_SIZES = (640, 480), (1280, 720)  # other aspect ratios run the full-frame stages without graphs
_INSTANCE_COUNTS = (1, 2, 4, 8)  # the batch sizes of the labeling pass
_MAX_SCORE_ERROR, _MAX_MISLABELED_FRACTION = 0.01, 0.01

_warnings: WeakKeyDictionary[Sam, dict[Settings, tuple[str, ...]]] = WeakKeyDictionary()


class ProbeOutput(NamedTuple):
    scores: Tensor  # of the first proposals
    labels: Labels


@torch.inference_mode()
def prepare_graphs(extractor: FeatureExtractor, sam: Sam) -> tuple[str, ...]:
    """Capture the graphs, once for each model and settings. Returns a warning if they are not usable."""
    by_settings = _warnings.setdefault(sam, {})
    if extractor.settings not in by_settings:
        bank = SupportBank.from_models(create_probe_models(extractor, sam), extractor.device)
        expected = run_probe(bank, extractor, sam)
        try:
            with capture_graphs(extractor.device):
                run_probe(bank, extractor, sam)
                _check_agreement(run_probe(bank, extractor, sam), expected)
            by_settings[extractor.settings] = ()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            by_settings[extractor.settings] = (f"the GPU runs plain PyTorch, as CUDA graphs failed: {cause}",)
    return by_settings[extractor.settings]


def create_probe_models(extractor: FeatureExtractor, sam: Sam) -> list[SupportModel]:
    """A generated close-up object. The second copy gets the finer pass, unless the settings forbid it."""
    view = _generate_view()
    taught = Catalog().with_views("probe", (view,), add=False, replace=False).get("probe")
    features = {view.digest: extract_view_features(view, extractor, sam)}
    model = SupportModel.from_views(taught, features, extractor.settings)
    return [model, replace(model, has_detail=extractor.settings.detail != "never")]


def run_probe(bank: SupportBank, extractor: FeatureExtractor, sam: Sam) -> list[ProbeOutput]:
    """Run each stage in each shape that a camera's frame can need, whatever the search accepts.

    Args:
        bank: of `create_probe_models`.
    """
    taught, outputs = bank.models[0].taught, []
    for size in _CAMERA_SIZES:
        rgb = cv2.resize(taught.views[0].rgb, size)
        labels = cv2.resize(taught.views[0].labels, size, interpolation=cv2.INTER_NEAREST)
        known = [Instance(taught, labels, get_full_roi(rgb.shape), {})]
        search = FrameSearch(rgb, bank, extractor, sam, min_evidence=0, known=known)
        search.find_candidates()
        close_ups = [batch for batch in search.batches if isinstance(batch.source, CloseUp)]
        proposals = max(search.batches, key=lambda batch: len(batch.scores))
        groups = [[_get_first_row(batch, model_index=1)] for batch in (proposals, *close_ups)]
        groups += [[_get_first_row(proposals, model_index=0)] * count for count in _INSTANCE_COUNTS]
        for candidates in groups:
            builder = ResultBuilder(rgb.shape, Legend(0, ()))
            for instance in search.label_candidates(candidates)[-1:]:
                builder.add_instance(instance)
            (scores,) = read_tensors(candidates[0].batch.scores[:1])
            outputs.append(ProbeOutput(scores, builder.build().labels))
    return outputs


def _check_agreement(outputs: list[ProbeOutput], expected_outputs: list[ProbeOutput]) -> None:
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        score_error = float((actual.scores - expected.scores).abs().max())
        mislabeled_fraction = (actual.labels != expected.labels).mean()
        if not (score_error <= _MAX_SCORE_ERROR and mislabeled_fraction <= _MAX_MISLABELED_FRACTION):
            raise RuntimeError(
                f"they change a score by {score_error:.3f} and {mislabeled_fraction:.1%} of the labels"
            )


def _get_first_row(batch: CandidateBatch, *, model_index: int) -> Candidate:
    return Candidate(batch, 0, torch.empty(0), 1.0, model_index, is_rejected=False, has_template_shape=True)


def _generate_view() -> View:
    """A ring with a handle, on a textured background."""
    rgb, labels = next(generate_calibration_images(480)), np.zeros((480, 480), np.uint8)
    cv2.circle(labels, (190, 240), 120, 1, 50)
    cv2.rectangle(labels, (320, 210), (450, 270), 2, cv2.FILLED)
    rgb[labels == 1], rgb[labels == 2] = (200, 40, 30), (20, 30, 120)
    return View.from_arrays(rgb, labels, ["ring", "handle"])
