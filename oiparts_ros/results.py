"""The result types of `Segmenter.segment`."""

from dataclasses import dataclass, field
from math import nan
from typing import Any, NamedTuple

from numpy.typing import NDArray

from oiparts_ros.arrays import Labels, Mask


class Roi(NamedTuple):
    x_offset: int
    y_offset: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, for indexing an image."""
        return (
            slice(self.y_offset, self.y_offset + self.height),
            slice(self.x_offset, self.x_offset + self.width),
        )


class Vector(NamedTuple):
    x: float = nan
    y: float = nan
    z: float = nan


class Quaternion(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    w: float = 1.0


class Pose(NamedTuple):
    position: Vector = Vector()
    orientation: Quaternion = Quaternion()


@dataclass(frozen=True)
class Part:
    """One part of one physical object, with the fields of Part.msg."""

    object: str
    name: str
    id: int
    instance: int
    confidence: float
    area: int
    roi: Roi
    has_pose: bool = False
    has_axis: bool = False
    pose: Pose = field(default_factory=Pose)
    size: Vector = field(default_factory=Vector)
    surface_point: Vector = field(default_factory=Vector)
    track_id: int = 0
    detection_age: float = 0.0
    truncated: bool = False
    approach: Vector = field(default_factory=Vector)


@dataclass(frozen=True)
class PartLabel:
    """The object and the part that an id in a label image denotes."""

    id: int
    object: str
    name: str


@dataclass(frozen=True)
class Legend:
    """The label of every id. `revision` increases with each change to the catalog."""

    revision: int
    labels: tuple[PartLabel, ...]


@dataclass(frozen=True, eq=False)
class Result:
    labels: Labels  # part ids, 0 for background
    instances: NDArray[Any]  # (H, W) uint8: which physical object a pixel is on, from 1; 0 for background
    parts: tuple[Part, ...]
    legend: Legend  # the one that was current when this frame was segmented

    def mask(self, part: Part) -> Mask:
        """The binary mask of `part`, cropped to its `roi`."""
        slices = part.roi.slices
        mask: Mask = (self.labels[slices] == part.id) & (self.instances[slices] == part.instance)
        return mask
