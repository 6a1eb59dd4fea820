"""The input topics and the outputs of a replay."""

from pathlib import Path
from typing import Any, Literal, Self, get_args

from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.settings import validate_model

OutputName = Literal["labels", "masks", "overlay", "parts", "detections", "cloud", "markers"]
NO_DEPTH = "none"


class ReplayOptions(StreamOptions):
    """The fields are named after the flags of `oiparts replay`. Topics that are None are auto-detected."""

    image: str | None = None
    depth: str | None = None  # or NO_DEPTH
    camera_info: str | None = None
    outputs: tuple[OutputName, ...] = get_args(OutputName)
    png: bool = False
    video: bool = False
    truth: str | Path | None = None  # a label topic, or a directory of label images
    truth_parts: tuple[str, ...] = ()  # if empty, ground-truth values are part ids

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Raises `InputError` for an invalid value."""
        return validate_model(cls, "option", values)

    def dump_settings(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        """Returns the JSON values of the options that affect the parts or their scores."""
        names = {*StreamOptions.model_fields, "truth_parts"}
        return self.model_dump(mode="json", include=names, exclude_defaults=exclude_defaults)
