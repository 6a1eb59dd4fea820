import pkgutil

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from oiparts_ros.evaluation import baselines
from oiparts_ros.evaluation.variants import METHODS, plan_variants
from oiparts_ros.settings import Settings

CLASS_MAP = torch.arange(12).div(4, rounding_mode="floor").expand(12, 12)  # three stripes


def create_features(seed, noise=0.15):
    generator = torch.Generator().manual_seed(seed)
    return normalize(torch.eye(16)[CLASS_MAP] + noise * torch.randn(12, 12, 16, generator=generator), dim=-1)


SUPPORT = baselines.SupportPatches(
    create_features(0).flatten(0, 1), torch.eye(3)[CLASS_MAP.flatten()], points_per_class=5
)


@pytest.mark.parametrize("name", [name for name in METHODS.values() if name])
def test_every_baseline_separates_the_classes_and_is_deterministic(name):
    first, second = (pkgutil.resolve_name(name)(SUPPORT)(create_features(1)) for _ in range(2))
    assert (first.argmax(-1) == CLASS_MAP).float().mean() > 0.98
    assert torch.equal(first, second)


def test_closed_form_is_the_weighted_ridge_solution():
    row_weight = (1 / len(SUPPORT.features)) ** 0.5
    design = np.vstack([row_weight * SUPPORT.features.numpy(), 1e-3**0.5 * np.eye(16)])
    weights = np.linalg.lstsq(
        design, np.vstack([row_weight * SUPPORT.soft_labels.numpy(), np.zeros((16, 3))])
    )[0]
    np.testing.assert_allclose(baselines.fit_ridge_regression(SUPPORT)(torch.eye(16)), weights, atol=1e-4)


def test_refinement_reduces_the_errors_on_a_noisy_query():
    query = create_features(1, noise=0.5)
    initial_errors, refined_errors = (
        (fit_classifier(SUPPORT)(query).argmax(-1) != CLASS_MAP).sum()
        for fit_classifier in (baselines.fit_prototypes, baselines.fit_dense_comparison)
    )
    assert refined_errors < initial_errors


def test_ablation_rows_follow_the_paper():
    variants = plan_variants(Settings.from_preset("paper", tokens=100), ["nearest"], ablation=True)
    fused = ("diffusion", "dinov2")
    assert [
        (variant.settings.backbones, variant.settings.selection, variant.settings.refine)
        for variant in variants[1:]
    ] == [
        (("diffusion",), "none", False),
        (("dinov2",), "none", False),
        *((fused, criterion, False) for criterion in ("none", "variance", "cosine", "kl", "js")),
        (fused, "variance", True),
    ]
    assert {variant.settings.tokens for variant in variants} == {100}
