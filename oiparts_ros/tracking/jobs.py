"""One pass of the model over a key frame, and the propagation of its detections to the newest frame."""

from dataclasses import dataclass, field, replace
from threading import Event

from oiparts_ros.arrays import Rgb
from oiparts_ros.detection import Detector
from oiparts_ros.tracking.frames import VideoFrame
from oiparts_ros.tracking.tracks import Track, associate, propagate_tracks
from oiparts_ros.utils.cancellation import cancel_on

_MAX_HISTORY_IMAGES = 64  # of about 1.2 MB each; the other frames of a history keep only their flow


@dataclass(eq=False)
class KeyFrameJob:
    """A search, or the cheaper verification of the known tracks.

    `add_frame` may be called while another thread is in `run`.
    """

    key_frame: VideoFrame
    known: list[Track]  # those that are reported in the key frame
    is_search: bool
    cancel_event: Event = field(default_factory=Event)
    confirmed_ids: set[int] = field(default_factory=set)  # the output of a verification
    _detections: list[Track] = field(default_factory=list)
    _history: list[VideoFrame] = field(default_factory=list)  # the frames after the key frame
    _image_stride: int = 1  # every n-th frame of `_history` has its image, to align the detections on
    _propagated_count: int = 0  # the frames of `_history` through which `_detections` have been propagated

    def run(self, detector: Detector, rgb: Rgb) -> None:
        known = [instance for track in self.known if (instance := track.rasterize())]
        with cancel_on(self.cancel_event):
            if not self.is_search:
                verdicts = zip(self.known, detector.verify_instances(rgb, known), strict=True)
                self.confirmed_ids = {track.track_id for track, is_confirmed in verdicts if is_confirmed}
                return
            instances = detector.find_instances(rgb, known)
        self._detections = [Track.from_detection(each, self.key_frame) for each in instances]
        for index, known_index in associate(self.known, self._detections).items():
            self._detections[index] = replace(
                self._detections[index], track_id=self.known[known_index].track_id
            )
        self._propagate_detections()

    def add_frame(self, frame: VideoFrame) -> None:
        """Record a frame after the key frame. A long history keeps every second one of its images."""
        if not self.is_search:
            return
        history, stride = self._history, self._image_stride
        history.append(frame.without_image() if (len(history) + 1) % stride else frame)
        if len(history) == _MAX_HISTORY_IMAGES * stride:
            for index in range(stride - 1, len(history), 2 * stride):
                history[index] = history[index].without_image()
            self._image_stride *= 2

    def get_detections(self, frame: VideoFrame) -> list[Track]:
        """A finished search's output in `frame`, which is the last added frame, or else the key frame.

        A detection has the id of the known track that it matched in the key frame, or else 0.
        """
        self._propagate_detections()
        if not self._history:
            return self._detections
        return propagate_tracks(self._detections, replace(frame, flow=None))

    def _propagate_detections(self) -> None:
        while self._propagated_count < len(self._history):
            self._detections = propagate_tracks(self._detections, self._history[self._propagated_count])
            self._propagated_count += 1
