"""One-shot part segmentation: finds the parts labeled in one image on other objects of that category."""

import pkgutil
from typing import TYPE_CHECKING

from oiparts_ros.errors import OIPartsError

if TYPE_CHECKING:
    from oiparts_ros.segmenter import Segmenter

# The generated msg and srv modules exist only in the installed package, so a checkout searches it too.
__path__ = pkgutil.extend_path(__path__, __name__)
__all__ = ["OIPartsError", "Segmenter"]


def __getattr__(name: str) -> "type[Segmenter]":
    # Lazy, so that clients of the node and its messages do not import torch.
    if name != "Segmenter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from oiparts_ros.segmenter import Segmenter

    return Segmenter
