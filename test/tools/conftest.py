import pytest


@pytest.fixture
def fast_detector_flags():
    """The cheapest real detector: one small DINOv2 pass for each image, and no SAM."""
    return ["--finder=published", "--tokens=108", "--no-refine"]
