"""Few-shot segmentation baselines on frozen features.

A baseline takes the labeled support patches and returns a classifier, which maps a query's
(rows, columns, C) unit-length features to (rows, columns, K) class scores. A new baseline is one function
and one row of `variants.METHODS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, cross_entropy, normalize

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Rgb
from oiparts_ros.backbones import PatchGrid
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.geometry.rois import pool_labels
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.ops.transfer import upsample_scores
from oiparts_ros.results import Result
from oiparts_ros.utils.pixels import upload_image

_LOGIT_SCALE = 20  # multiplies cosine similarities, as in PANet
_WEIGHT_DECAY = 1e-4
_RIDGE_PENALTY = 1e-3
_HEAD_WIDTH = 128
_HEAD_TRAINING_STEPS = 100
_REFINEMENT_STEPS = 4  # as in CANet

type Classifier = Callable[[Tensor], Tensor]
type FitClassifier = Callable[[SupportPatches], Classifier]


@dataclass(frozen=True, eq=False)
class SupportPatches:
    """The training data of a baseline."""

    features: Tensor  # (N, C), unit length
    soft_labels: Tensor  # (N, K): the fraction of each patch that each class covers; every class occurs
    points_per_class: int  # for `fit_point_prototypes`

    @property
    def balanced_labels(self) -> Tensor:
        """(N, K): the soft labels, scaled so that each class sums to 1 / K."""
        return self.soft_labels / self.soft_labels.sum(0) / self.soft_labels.shape[1]

    @property
    def prototypes(self) -> Tensor:
        """(K, C), unit length: masked average pooling."""
        return normalize(self.soft_labels.T @ self.features, dim=1)

    def compute_loss(self, logits: Tensor) -> Tensor:
        """The class-balanced cross entropy of (N, K) `logits`."""
        return cross_entropy(logits, self.balanced_labels, reduction="sum")


class BaselineSegmenter:
    """Runs a baseline on whole images, with the features that `Segmenter` uses.

    Its results have labels only, because the baselines predict neither instances nor confidence.
    """

    def __init__(
        self,
        fit_classifier: FitClassifier,
        catalog: Catalog,
        extractor: FeatureExtractor,
        *,
        points_per_class: int,
    ) -> None:
        self._legend, self._extractor = catalog.legend, extractor.with_catalog(catalog)
        class_ids = np.array([BACKGROUND, *(label.id for label in catalog.legend.labels)], np.uint8)
        view_features, view_labels = [], []
        for taught in catalog.objects.values():
            for view in taught.positive_views:
                feature_map = self._extract_features(view.rgb)
                id_table = np.full(256, UNLABELED, np.uint8)
                id_table[: len(view.parts) + 1] = [BACKGROUND, *(taught.ids[part] for part in view.parts)]
                pooled = pool_labels(id_table[view.labels], class_ids, PatchGrid(*feature_map.shape[:2]))
                view_features.append(feature_map.flatten(0, 1))
                view_labels.append(pooled.reshape(-1, len(class_ids)))
        soft_labels = np.concatenate(view_labels)
        is_labeled_patch, is_present_class = soft_labels.any(1), soft_labels.any(0)
        self._class_ids = class_ids[is_present_class]
        features = torch.cat(view_features)[torch.from_numpy(is_labeled_patch)]
        targets = features.new_tensor(soft_labels[is_labeled_patch][:, is_present_class])
        self._classify = fit_classifier(SupportPatches(features, targets, points_per_class))

    def segment(self, rgb: Rgb) -> Result:
        scores = self._classify(self._extract_features(rgb)).permute(2, 0, 1)
        class_indices = upsample_scores(scores, rgb.shape[:2]).max(0).indices
        labels = self._class_ids[class_indices.cpu().numpy()]
        return Result(labels, np.zeros_like(labels), (), self._legend)

    def _extract_features(self, rgb: Rgb) -> Tensor:
        return self._extractor.extract_fused_maps(upload_image(rgb, self._extractor.device)[None])[0]


def fit_nearest_neighbor(support: SupportPatches) -> Classifier:
    """Siamese matching: each patch takes the label of the most similar support patch."""
    return lambda query: support.soft_labels[(query @ support.features.T).argmax(-1)]


def fit_logistic_regression(support: SupportPatches) -> Classifier:
    """Multinomial logistic regression with weight decay, solved by L-BFGS."""
    weights = torch.zeros_like(support.prototypes.T, memory_format=torch.contiguous_format).requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")
    _step_optimizer(
        optimizer,
        lambda: support.compute_loss(support.features @ weights) + _WEIGHT_DECAY * weights.square().sum(),
    )
    return lambda query: (query @ weights.detach()).softmax(-1)


def fit_mlp_head(support: SupportPatches) -> Classifier:
    """Fine-tuning: a two-layer head on the backbone, trained with Adam."""
    channel_count, class_count = support.features.shape[1], support.soft_labels.shape[1]
    noise = torch.randn(channel_count, _HEAD_WIDTH, generator=torch.Generator().manual_seed(0))
    hidden = (0.1 * noise).to(support.features).requires_grad_()
    output = support.features.new_zeros(_HEAD_WIDTH, class_count).requires_grad_()
    optimizer = torch.optim.Adam([hidden, output], lr=0.01, weight_decay=_WEIGHT_DECAY)
    for _ in range(_HEAD_TRAINING_STEPS):
        _step_optimizer(optimizer, lambda: support.compute_loss((support.features @ hidden).relu() @ output))
    return lambda query: ((query @ hidden.detach()).relu() @ output.detach()).softmax(-1)


def fit_ridge_regression(support: SupportPatches) -> Classifier:
    """After OSLSM: the classifier's weights are a closed-form function of the support."""
    features, targets = support.features, support.balanced_labels
    scatter = features.T @ (targets.sum(1, keepdim=True) * features)
    ridge = _RIDGE_PENALTY * torch.eye(len(scatter), device=scatter.device)
    weights: Tensor = torch.linalg.solve(scatter + ridge, features.T @ targets)
    return lambda query: query @ weights


def fit_prototypes(support: SupportPatches) -> Classifier:
    """After PL+Seg: each patch takes the class of the nearest prototype."""
    prototypes = support.prototypes
    return lambda query: query @ prototypes.T


def fit_point_prototypes(support: SupportPatches) -> Classifier:
    """After co-FCN's sparse annotation: prototypes from `points_per_class` random patches."""
    generator = torch.Generator().manual_seed(0)
    patch_indices = torch.multinomial(
        support.soft_labels.T.cpu(), support.points_per_class, replacement=True, generator=generator
    )
    prototypes = normalize(support.features[patch_indices].sum(1), dim=1)
    return lambda query: query @ prototypes.T


def fit_dense_comparison(support: SupportPatches) -> Classifier:
    """After CANet: each patch is compared with the prototypes, and the masks are refined iteratively."""
    prototypes = support.prototypes

    def classify(query: Tensor) -> Tensor:
        similarity = query @ prototypes.T
        masks = (_LOGIT_SCALE * similarity).softmax(-1)
        for _ in range(_REFINEMENT_STEPS):
            query_prototypes = normalize(torch.einsum("hwk,hwc->kc", masks, query), dim=1)
            residual = (query @ query_prototypes.T).permute(2, 0, 1)
            residual = avg_pool2d(residual, 3, stride=1, padding=1, count_include_pad=False).permute(1, 2, 0)
            masks = (_LOGIT_SCALE * (similarity + residual)).softmax(-1)
        return masks

    return classify


def _step_optimizer(optimizer: torch.optim.Optimizer, compute_loss: Callable[[], Tensor]) -> None:
    def closure() -> float:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss.item()

    optimizer.step(closure)
