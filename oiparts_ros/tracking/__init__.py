"""One result for every frame of a camera: masks are carried by optical flow between detections."""

from oiparts_ros.tracking.tracker import Tracker

__all__ = ["Tracker"]
