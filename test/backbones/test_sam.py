import pytest
import torch
from skimage import data

from oiparts_ros.backbones.network import IMAGENET_MEAN, IMAGENET_STD
from oiparts_ros.backbones.sam import BOX_END, BOX_START, Sam, load_sam_model
from oiparts_ros.backbones.sam_modules import ImageEncoder, MaskDecoder, MaskEncoder
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.errors import InputError
from oiparts_ros.ops.masks import compute_overlaps
from oiparts_ros.settings import Settings
from oiparts_ros.utils.devices import choose_device
from oiparts_ros.utils.pixels import upload_image
from oiparts_ros.utils.resizing import resize_image

SETTINGS = Settings()
BOXES = torch.tensor(
    [[[0.28, 0.03], [0.69, 0.76]], [[0.12, 0.15], [0.8, 0.98]], [[0.53, 0.15], [0.72, 0.83]]]
)


@pytest.fixture(scope="module")
def reference():
    """The transformers model, its input pixels, and its three alternative masks for each box."""
    side = SETTINGS.sam_side
    model = load_sam_model(resolve_model_directory(SETTINGS.sam_model), side)
    pixels = torch.tensor(resize_image(data.coffee(), side, side)).float()[None]
    normalized = ((pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
    return model, pixels, model(normalized, input_boxes=BOXES.view(1, -1, 4) * side - 0.5).pred_masks[0]


def test_the_modules_equal_transformers(reference):
    model, pixels, expected = reference
    points, types = torch.cat([BOXES, BOXES[:, :1]], 1), torch.eye(5)[None, [BOX_START, BOX_END, 4]]
    logits, _ = MaskDecoder(model)(*ImageEncoder(model, SETTINGS.sam_side)(pixels), points, types)
    torch.testing.assert_close(logits[:, 1:], expected, atol=0.01, rtol=0)


def test_a_mask_prompt_equals_that_of_transformers(reference):
    model, _, logits = reference
    prompted, unprompted = (
        model.prompt_encoder(None, None, None, masks)[1] for masks in (logits[:1, :1], None)
    )
    expected = (prompted - unprompted).flatten(2).mT
    torch.testing.assert_close(MaskEncoder(model)(logits[:1, 0])[0], expected)


def test_the_optimized_runtime_approximates_transformers(models, reference):
    embedding = models.sam.encode_image(upload_image(data.coffee(), models.sam.device))
    logits, _ = models.sam.predict_masks(embedding, BOXES.to(choose_device("auto")), (BOX_START, BOX_END))
    ious, _ = compute_overlaps(logits[:, 1:].flatten(0, 1).cpu() > 0, reference[2].flatten(0, 1) > 0)
    assert ious.diagonal().median() > 0.9


def test_another_architecture_is_rejected():
    with pytest.raises(InputError, match="sam_model must name a SAM 2 model"):
        Sam(Settings(sam_model=SETTINGS.dinov2_model))
