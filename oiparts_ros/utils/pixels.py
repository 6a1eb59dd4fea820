"""Images on the device: (..., 3, H, W) float32, from 0 to 255."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from oiparts_ros.arrays import Rgb
from oiparts_ros.utils.resizing import limit_image_size

_MAX_IMAGE_SIDE = 1024


def upload_image(rgb: Rgb, device: torch.device) -> Tensor:
    """`rgb` as (3, H, W), scaled down if it has more detail than the networks can use."""
    return torch.from_numpy(limit_image_size(rgb, _MAX_IMAGE_SIDE).copy()).to(device).permute(2, 0, 1).float()


def resize_pixels(images: Tensor, height: int, width: int) -> Tensor:
    """Resize `images` (B, 3, H, W) to (B, height, width, 3), the layout that the networks take."""
    return interpolate(images, (height, width), mode="bilinear", antialias=True).permute(0, 2, 3, 1)


def get_image_size(image: Tensor) -> Tensor:
    """The width and the height (2,) of `image`, on its device and without an upload."""
    return torch.stack([image.new_full((), length) for length in (image.shape[-1], image.shape[-2])])
