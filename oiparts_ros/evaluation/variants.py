"""The variants that one run compares: the methods, and the paper's ablations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from oiparts_ros.settings import PRESETS, Criterion, Settings

# Import paths, so that `--help` can list the methods without importing torch.
METHODS = {
    "oiparts": None,
    "nearest": "oiparts_ros.evaluation.baselines:fit_nearest_neighbor",
    "logistic": "oiparts_ros.evaluation.baselines:fit_logistic_regression",
    "finetune": "oiparts_ros.evaluation.baselines:fit_mlp_head",
    "closed-form": "oiparts_ros.evaluation.baselines:fit_ridge_regression",
    "prototypes": "oiparts_ros.evaluation.baselines:fit_prototypes",
    "points": "oiparts_ros.evaluation.baselines:fit_point_prototypes",
    "dense": "oiparts_ros.evaluation.baselines:fit_dense_comparison",
}


@dataclass(frozen=True)
class Variant:
    name: str
    settings: Settings
    baseline: str | None = None  # an import path from `METHODS`, or None for `Segmenter`


def plan_variants(
    settings: Settings, methods: Sequence[str] = (), *, ablation: bool = False
) -> list[Variant]:
    """Returns a variant for each name in `methods`, followed by the ablations if `ablation` is set."""
    if "all" in methods:
        methods = list(METHODS)
    elif not (methods or ablation):
        methods = ["oiparts"]
    variants = [Variant(name, settings, METHODS[name]) for name in dict.fromkeys(methods)]
    return [*variants, *_generate_ablations(settings)] if ablation else variants


def _generate_ablations(settings: Settings) -> Iterator[Variant]:
    """Tables 4 and 5 of the paper: each backbone, their fusion, each criterion, and then the solver."""

    def create_variant(name: str, **overrides: Any) -> Variant:
        base_settings = {
            "finder": "published",
            "selection": "none",
            "refine": False,
            "temperature": PRESETS["paper"]["temperature"],
        }
        return Variant(name, Settings.from_preset(**settings.model_dump() | base_settings | overrides))

    fused = "+".join(settings.backbones)
    if len(settings.backbones) > 1:
        yield from (create_variant(name, backbones=(name,)) for name in settings.backbones)
    yield create_variant(fused)
    yield from (
        create_variant(f"{fused}, {name}", selection=name) for name in get_args(Criterion) if name != "none"
    )
    yield create_variant(f"{fused}, variance, solver", selection="variance", refine=True)
