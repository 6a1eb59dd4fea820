"""From taught views and an image to instances with parts."""

from pathlib import Path

import numpy as np

from oiparts_ros.backbones import Models
from oiparts_ros.detection.base import Detector
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.instance_detector import InstanceDetector
from oiparts_ros.detection.paper_detector import PaperDetector
from oiparts_ros.detection.probe import prepare_graphs
from oiparts_ros.detection.result_builder import Instance, ResultBuilder
from oiparts_ros.detection.support_cache import SupportCache
from oiparts_ros.settings import Settings

__all__ = ["Detector", "Instance", "ResultBuilder", "create_detector"]


def create_detector(settings: Settings, models: Models, library: Path | None = None) -> Detector:
    """A detector with an empty catalog. With `library`, it may cache the features of that library's views."""
    # Freeing a block this large raises glibc's mmap threshold, so a frame's arrays cause no page faults.
    np.empty(30 << 20, np.uint8)
    extractor = FeatureExtractor(settings, models.backbones)
    if settings.finder == "published":
        return PaperDetector(extractor)
    assert models.sam
    warnings = prepare_graphs(extractor, models.sam) if extractor.device.type == "cuda" else ()
    return InstanceDetector(
        extractor, models.sam, SupportCache(library), min_evidence=settings.min_evidence, warnings=warnings
    )
