"""The GPU's code path: on PyTorch's `meta` device, on a CPU with static shapes, and on CUDA."""

from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from helpers.gpu import TransferCounter, emulate_gpu
from helpers.synthetic_frames import compose_frame, compute_iou, create_cup_view

from oiparts_ros import Segmenter
from oiparts_ros.backbones import load_models, network
from oiparts_ros.detection import Instance, probe
from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.search import FrameSearch
from oiparts_ros.geometry.rois import get_full_roi
from oiparts_ros.settings import Settings
from oiparts_ros.utils.cuda_graphs import capture_graphs
from oiparts_ros.utils.pixels import upload_image

CUP = create_cup_view()
FRAME, LABELS = compose_frame((CUP, (400, 240), 150, 70))
META = torch.device("meta")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def cup_segmenter(models):
    segmenter = Segmenter(loaded=models)
    segmenter.teach_views("cup", [CUP])
    return segmenter


def load_gpu_runtime(device, **settings):
    """The GPU's runtime, in half precision, on another `device`: a feature extractor and SAM."""
    settings = Settings.from_preset(**settings).model_copy(update={"device": device})
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(network._RUNTIMES, device, network._RUNTIMES["cuda"])
        backbones, sam = load_models(settings)
    return FeatureExtractor(settings, backbones), sam


@pytest.fixture(scope="module")
def meta_runtime(cup_segmenter):
    """The runtime after the probe frame, with the mock that counts captures. It searches both rounds."""
    extractor, sam = load_gpu_runtime("meta", seed_count=32)
    (model,) = cup_segmenter._detector.bank.models
    bank = SupportBank.from_models([model, replace(model, has_detail=True)], META)
    with pytest.MonkeyPatch.context() as monkeypatch, torch.inference_mode():
        emulate_gpu(monkeypatch, graph_class := Mock())
        with TransferCounter(), capture_graphs(META):
            probe.run_probe(bank, extractor, sam)
    return extractor, sam, graph_class


@pytest.mark.parametrize(
    ("object_count", "size", "is_tracked"), [(2, (320, 240), False), (30, (1920, 1080), True)]
)
@torch.inference_mode()
def test_a_frame_is_three_reads_and_needs_no_new_graph(
    cup_segmenter, meta_runtime, monkeypatch, object_count, size, is_tracked
):
    """On `meta`, any other read and any shape that depends on data raise an error."""
    extractor, sam, graph_class = meta_runtime
    (model,) = cup_segmenter._detector.bank.models
    model = replace(model, negative_tokens=model.views.class_tokens[:1].float())
    bank = SupportBank.from_models([model] * object_count, META)
    rgb, labels = cv2.resize(FRAME, size), cv2.resize(LABELS, size)
    known = [Instance(model.taught, labels, get_full_roi(rgb.shape), {})] * (3 * is_tracked)
    capture_count = graph_class.call_count
    emulate_gpu(monkeypatch, graph_class)
    with TransferCounter() as counter, capture_graphs(META):
        search = FrameSearch(rgb, bank, extractor, sam, min_evidence=0.5, known=known)
        instances = search.label_candidates(search.find_candidates())
    assert len(instances) == 1
    assert counter.read_count == 3
    assert counter.upload_count == (3 if is_tracked else 1)  # a tracker adds its masks and their objects
    assert graph_class.call_count == capture_count > 0


@pytest.mark.parametrize("side", [150, 460], ids=["clutter", "close-up"])
def test_static_shapes_give_the_same_labels(cup_segmenter, models, monkeypatch, side):
    rgb = compose_frame((CUP, (400, 240), side, 0))[0]
    expected = cup_segmenter.segment(rgb)
    emulate_gpu(monkeypatch)
    monkeypatch.setattr("oiparts_ros.detection.search._STATIC_ROUNDS", ((4,),))  # a CPU is slow on padding
    detector = cup_segmenter._detector
    result = detector.with_catalog(detector.catalog).detect(rgb)
    assert len(result.parts) == len(expected.parts) == 2
    assert min(compute_iou(result.labels == id_, expected.labels == id_) for id_ in (1, 2)) > 0.9


@torch.inference_mode()
def test_half_precision_approximates_float32():
    image, outputs = upload_image(CUP.rgb, torch.device("cpu")), []
    for precision in ("half", "float32"):  # on small inputs, since a CPU emulates float16
        extractor, sam = load_gpu_runtime("cpu", precision=precision, tokens=16, sam_side=96)
        logits, _ = sam.predict_masks(sam.encode_image(image), torch.full((1, 1, 2), 0.5), [1])
        outputs.append((extractor.extract_fused_maps(image[None]), logits))
    (half_features, half_logits), (features, logits) = outputs
    assert torch.cosine_similarity(half_features, features, -1).min() > 0.999
    assert not half_features.equal(features)
    assert (half_logits - logits).norm() < 0.02 * logits.norm()


@pytest.mark.parametrize(
    ("replayed", "message"),
    [
        (probe.ProbeOutput(torch.ones(1), np.ones(9)), None),
        (probe.ProbeOutput(torch.ones(1), np.zeros(9)), "100.0% of the labels"),
        (probe.ProbeOutput(torch.full((1,), torch.nan), np.ones(9)), "score by nan"),
        (RuntimeError("operation not permitted when stream is capturing\nSearch for"), "stream is capturing"),
    ],
)
def test_graphs_that_fail_the_probe_give_a_warning(cup_segmenter, monkeypatch, replayed, message):
    emulate_gpu(monkeypatch)
    expected = [probe.ProbeOutput(torch.ones(1), np.ones(9))]
    outputs = [expected, expected, replayed if isinstance(replayed, Exception) else [replayed]]
    monkeypatch.setattr(probe, "run_probe", Mock(side_effect=outputs))
    monkeypatch.setattr(probe, "create_probe_models", lambda *_: cup_segmenter._detector.bank.models)
    warnings = probe.prepare_graphs(cup_segmenter._detector.extractor, Mock())
    assert [message in warning and "plain PyTorch" in warning for warning in warnings] == [True] * bool(
        message
    )


@needs_gpu
def test_cuda_agrees_with_the_cpu():
    results = []
    for device in ("cpu", "cuda"):
        segmenter = Segmenter(device=device, precision="half")
        segmenter.teach_views("cup", [CUP])
        results.append(segmenter.segment(FRAME).labels)
    assert min(compute_iou(results[0] == id_, results[1] == id_) for id_ in (1, 2)) > 0.95


@needs_gpu
def test_cuda_graphs_pass_the_probe_and_memory_stays_under_2_gb(models):
    segmenter = Segmenter(loaded=models)
    assert segmenter.device_faults == ()
    for index in range(30):
        segmenter.teach("cup " + str(index), CUP.rgb // (1 + index % 3) + index, CUP.labels, CUP.parts)
        segmenter.segment(FRAME)
    assert torch.cuda.memory_reserved() < 2e9
