"""The settings and presets. ROS parameters, command flags and range checks derive from these classes."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from oiparts_ros.errors import InputError

Criterion = Literal["none", "variance", "cosine", "kl", "js"]

# The values that differ from the defaults of `Settings`.
PRESETS: dict[str, dict[str, Any]] = {
    "realtime": {},
    "accurate": {
        "dinov2_model": "facebook/dinov2-with-registers-base",
        "min_evidence": 0.535,
        "cohort_weight": 0.25,
        "close_up_prior": 0.25,
        "sam_side": 768,
        "seed_count": 4,
        "min_relevance": 0.4,
        "detail": "always",
        "solver_side": 256,
    },
    "paper": {
        "backbones": ("diffusion", "dinov2"),
        "dinov2_model": "facebook/dinov2-base",
        "final_norm": False,
        "finder": "published",
        "tokens": 3600,
        "keep_aspect": False,
        "precision": "half",
        "temperature": 0.1,
    },
}


class _Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelConfig(_Config):
    """The preset, and the networks."""

    preset: Literal["realtime", "accurate", "paper"] = Field(
        "realtime", description="The default values of all other settings."
    )
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")
    precision: Literal["auto", "float32", "half", "int8"] = Field(
        "auto", description="The networks' numeric precision; auto is the fastest that keeps accuracy."
    )
    backbones: tuple[Literal["dinov2", "diffusion"], ...] = Field(
        ("dinov2",), min_length=1, description="The feature maps to fuse."
    )
    dinov2_model: str = Field(
        "facebook/dinov2-with-registers-small", description="A DINOv2 hub name or local directory."
    )
    diffusion_model: str = Field(
        "stable-diffusion-v1-5/stable-diffusion-v1-5",
        description="A Stable Diffusion hub name or local directory.",
    )
    sam_model: str = Field("facebook/sam2.1-hiera-tiny", description="A SAM 2 hub name or local directory.")
    final_norm: bool = Field(True, description="Take DINOv2's tokens after its final layer norm.")
    finder: Literal["search", "published"] = Field(
        "search",
        description="search finds objects anywhere; published expects one that fills the image.",
    )
    keep_aspect: bool = Field(
        True, description="Give the patch grid the image's aspect ratio instead of a square one."
    )


class ProposalConfig(_Config):
    """The generation of instance mask proposals."""

    tokens: int = Field(400, ge=16, le=8192, description="Patches in one pass over an image.")
    sam_side: int = Field(
        512, ge=64, le=1024, multiple_of=32, description="The resolution at which SAM proposes masks."
    )
    seed_count: int = Field(
        3, ge=1, le=32, description="The search ends after this many points in a row give no instance."
    )
    min_relevance: float = Field(
        0.52,
        ge=0.0,
        le=1.0,
        description="The minimum relevance of such a point, as a multiple of min_evidence.",
    )
    prompts: tuple[Literal["region", "wide_region", "votes", "point"], ...] = Field(
        ("region", "wide_region", "votes", "point"),
        min_length=1,
        description="The prompts at each point: with a box from one of three estimates, or alone.",
    )
    region_level: float = Field(
        0.6, ge=0.0, le=1.0, description="The threshold of a region's patches; raise it for tighter boxes."
    )
    close_ups: bool = Field(True, description="Propose a dense mask for an object that fills the image.")


class VerificationConfig(_Config):
    """The scoring of proposals, and the detection threshold."""

    min_evidence: float = Field(
        0.57, ge=0.0, le=1.0, description="The minimum detection score; raise it for fewer detections."
    )
    crop_tokens: int = Field(128, ge=16, le=2048, description="Patches in one pass over a masked crop.")
    augment: bool = Field(True, description="Also compare with mirrored and rotated copies of each view.")
    class_token_weight: float = Field(
        0.4, ge=0.0, le=1.0, description="The class token's weight in a crop's score, against its patches."
    )
    context_weight: float = Field(
        0.33, ge=0.0, le=1.0, description="The full-frame pass's weight in the score, against the crop pass."
    )
    displacement_cost: float = Field(
        0.5, ge=0.0, le=4.0, description="The penalty on patch matches that break the exemplar's layout."
    )
    stability_weight: float = Field(
        0.2, ge=0.0, le=1.0, description="The weight of mask stability in the detection score."
    )
    cohort_weight: float = Field(
        0.1, ge=0.0, le=1.0, description="The score penalty when much of the image resembles the exemplar."
    )
    close_up_prior: float = Field(
        0.215, ge=0.0, le=1.0, description="The score bonus for a coherent mask that fills the image."
    )


class LabelingConfig(_Config):
    """The labeling of parts within an instance mask."""

    selection: Criterion = Field("variance", description="How each part's feature channels are ranked.")
    temperature: float = Field(0.028, ge=0.001, le=1.0, description="The softmax's beta in label transfer.")
    hub_penalty: float = Field(
        0.45, ge=0.0, le=1.0, description="The penalty on keys that match the whole image well."
    )
    self_support: float = Field(
        20.0, ge=0.0, le=100.0, description="The weight of the image's own prototypes in the transfer."
    )
    tightness: float = Field(
        0.0, ge=-0.25, le=0.25, description="An offset to the mask threshold; raise it for smaller masks."
    )
    part_balance: float = Field(
        0.3, ge=0.0, le=1.0, description="The exponent of the weight that favors small parts."
    )
    detail: Literal["never", "small_parts", "always"] = Field(
        "small_parts", description="Which objects get one more pass, on four times the patches."
    )
    refine: bool = Field(True, description="Snap parts to color edges with the bilateral solver.")
    solver_side: int = Field(
        120, ge=48, le=1024, description="The resolution at which the solver finds edges."
    )


class Settings(LabelingConfig, VerificationConfig, ProposalConfig, ModelConfig):
    """The defaults are the `realtime` preset. Build one with `Settings.from_preset`."""

    @classmethod
    def from_preset(cls, preset: str = "realtime", **overrides: Any) -> Self:
        """The values of `preset`, updated with `overrides`."""
        return validate_model(cls, "setting", {"preset": preset, **PRESETS.get(str(preset), {}), **overrides})

    @classmethod
    @cache
    def get_schema(cls, name: str) -> dict[str, Any]:
        """A setting's JSON schema: `type`, `description`, and `enum` or `minimum` and `maximum`."""
        schema: dict[str, Any] = cls.model_json_schema()["properties"][name]
        return schema


def validate_model[Model: BaseModel](
    model: type[Model], field_category: str, values: Mapping[str, object]
) -> Model:
    """Validate `values`, or raise an `InputError` that calls each field a `field_category` ("parameter")."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = (f"{field_category} {e['loc'][0]} = {e['input']!r}: {e['msg']}" for e in error.errors())
        raise InputError("; ".join(messages)) from None


def format_validation_error(error: ValidationError) -> str:
    """The first of the validation errors, such as `shapes.2.points: Field required`."""
    details = error.errors()[0]
    location, cause = ".".join(map(str, details["loc"])), details["msg"].removeprefix("Value error, ")
    return f"{location}: {cause}" if location else cause
