"""The options of a camera's stream, which mean the same in the node and in a replay."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from oiparts_ros.messages.synchronization import DEFAULT_DEPTH_TOLERANCE

DEFAULT_MARKER_LIFETIME = 1.0  # seconds


class StreamOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tracking: bool = Field(True, description="Track objects between detections; false detects every frame.")
    active_objects: tuple[str, ...] = Field((), description="The objects to report; empty for all.")
    target_frame: str = Field("", description="The frame of the poses; empty for the image's optical frame.")
    publish_tf: bool = Field(False, description="Broadcast a TF frame for each tracked part.")
    rectified: bool = Field(False, description="The image is rectified: use camera_info's P, not K and D.")
    depth_tolerance: float = Field(
        DEFAULT_DEPTH_TOLERANCE,
        ge=0,
        le=10,
        description="The maximum offset between a frame's stamp and its depth's, in seconds.",
    )
    marker_lifetime: float = Field(
        DEFAULT_MARKER_LIFETIME,
        ge=0.01,
        le=3600,
        description="The lifetime of each frame's markers, in seconds.",
    )

    def get_pose_frame_id(self, image_frame_id: str) -> str:
        return self.target_frame or image_frame_id

    @field_validator("active_objects")
    @classmethod
    def _drop_empty_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(None, names))  # a ROS parameter file cannot hold an empty list

    @field_validator("target_frame")
    @classmethod
    def _normalize_frame(cls, frame: str) -> str:
        return normalize_frame_id(frame)


def normalize_frame_id(frame_id: str) -> str:
    return frame_id.strip().lstrip("/")  # tf2 rejects the leading slash of ROS 1
