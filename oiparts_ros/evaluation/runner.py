"""The evaluation loop: it turns episodes into queries, and their predictions into the rows of a report."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from oiparts_ros.backbones import load_backbones
from oiparts_ros.errors import UnavailableError
from oiparts_ros.evaluation.datasets import PartSet
from oiparts_ros.evaluation.episodes import Episode
from oiparts_ros.evaluation.evaluator import EvaluationConfig, Evaluator, Prediction, Query, SupportSet
from oiparts_ros.evaluation.metrics import (
    ConfidenceHistogram,
    ConfusionCounts,
    InstanceCounts,
    compute_nanmean,
)
from oiparts_ros.evaluation.report import Gallery, find_overrides, round_score
from oiparts_ros.evaluation.scores import QueryScore, ScoreRow, score_group, score_set
from oiparts_ros.settings import Settings
from oiparts_ros.utils.cluster import map_ordered


@dataclass
class _SetAccumulator:
    """The counts of one method on one set."""

    confusion_by_trial: dict[str, ConfusionCounts] = field(default_factory=dict)
    confidence: ConfidenceHistogram = field(default_factory=ConfidenceHistogram.from_detections)
    instance_counts_by_trial: dict[str, InstanceCounts] = field(
        default_factory=lambda: defaultdict(InstanceCounts)
    )
    mious_by_query: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add_prediction(self, trial: str, query_name: str, prediction: Prediction) -> None:
        self.mious_by_query[query_name].append(prediction.confusion.miou)
        previous = self.confusion_by_trial.get(trial)
        self.confusion_by_trial[trial] = previous + prediction.confusion if previous else prediction.confusion
        self.confidence += prediction.confidence
        if prediction.instance_counts:
            self.instance_counts_by_trial[trial] += prediction.instance_counts


class EvaluationRunner:
    """One run over `episodes`. With `together`, each episode also teaches the objects of the other sets."""

    def __init__(
        self,
        sets: Sequence[PartSet],
        episodes: Sequence[Episode],
        config: EvaluationConfig,
        *,
        together: bool = False,
    ) -> None:
        self._config, self._together = config, together
        sets_by_name = {part_set.name: part_set for part_set in sets}
        self._episodes_by_set: dict[PartSet, list[Episode]] = {}
        for episode in episodes:
            self._episodes_by_set.setdefault(sets_by_name[episode.set], []).append(episode)
        # By set name and method.
        self._accumulators: dict[tuple[str, str], _SetAccumulator] = defaultdict(_SetAccumulator)
        self._shots = max(len(episode.support) for episode in episodes)
        self._has_depth = any(
            sets_by_name[episode.set].samples[name].depth for episode in episodes for name in episode.queries
        )
        self._devices: set[str] = set()
        self._precisions: set[str] = set()
        self.query_count = sum(len(episode.queries) for episode in episodes)
        self.galleries: dict[str, Gallery] = defaultdict(Gallery)

    @property
    def metadata(self) -> dict[str, object]:
        """The run's configuration. The device and precision are those of the predictions so far."""
        object_names = {part_set.object_name for part_set in self._episodes_by_set}
        return {
            "preset": self._config.settings.preset,
            "overrides": find_overrides(self._config.settings),
            "backbones": "+".join(self._config.settings.backbones),
            "device": "+".join(sorted(self._devices)),
            "precision": "+".join(sorted(self._precisions)),
            "shots": self._shots,
            "clicks": self._config.clicks_per_part or 0,
            "objects": len(object_names) if self._together else 1,
            "depth": self._has_depth,
        }

    def score_sets(
        self, on_query: Callable[[str], None], *, scheduler: str | None = None, with_galleries: bool = False
    ) -> Iterator[ScoreRow]:
        """Runs all queries, and yields one row per method as soon as a set is finished.

        Args:
            on_query: called with the set's name after each query.
            scheduler: the address of a Dask scheduler, or None to run in this process.
            with_galleries: whether to fill `galleries`.
        """
        create_evaluator = functools.partial(Evaluator, self._config)
        with closing(map_ordered(create_evaluator, self._generate_queries(), scheduler)) as outputs:
            for part_set, episodes in self._episodes_by_set.items():
                for episode in episodes:
                    for query_name in episode.queries:
                        predictions = next(outputs)
                        self._accumulate_predictions(episode, query_name, predictions)
                        if with_galleries:
                            self._update_galleries(part_set, episode, query_name, predictions)
                        on_query(part_set.name)
                yield from (self._score_set(part_set, variant.name) for variant in self._config.variants)

    def score_groups(self) -> Iterator[ScoreRow]:
        """Yields one row per group and method. `score_sets` must have finished."""
        for group in dict.fromkeys(part_set.group for part_set in self._episodes_by_set):
            sets = [part_set for part_set in self._episodes_by_set if part_set.group == group]
            is_seeded = all(
                episode.seed is not None for part_set in sets for episode in self._episodes_by_set[part_set]
            )
            for variant in self._config.variants:
                confusions_by_seed = defaultdict(list)
                for part_set in sets if is_seeded else ():
                    accumulator = self._accumulators[part_set.name, variant.name]
                    for seed, confusion in accumulator.confusion_by_trial.items():
                        confusions_by_seed[seed].append(confusion)
                set_rows = [self._score_set(part_set, variant.name) for part_set in sets]
                yield score_group(group, set_rows, confusions_by_seed)

    def score_queries(self) -> list[QueryScore]:
        """`score_sets` must have finished."""
        return [
            QueryScore(set_name, method, query_name, round_score(compute_nanmean(mious)))
            for (set_name, method), accumulator in self._accumulators.items()
            for query_name, mious in accumulator.mious_by_query.items()
        ]

    def _generate_queries(self) -> Iterator[Query]:
        for part_set, episodes in self._episodes_by_set.items():
            # If several sets have the same object, the set that is being scored provides its support.
            sets_by_object = {other.object_name: other for other in self._episodes_by_set if self._together}
            sets_by_object[part_set.object_name] = part_set
            for index, episode in enumerate(episodes):
                support_sets = tuple(self._get_support_set(other, index) for other in sets_by_object.values())
                for name in episode.queries:
                    yield Query(support_sets, part_set.object_name, part_set.samples[name])

    def _get_support_set(self, part_set: PartSet, episode_index: int) -> SupportSet:
        episodes = self._episodes_by_set[part_set]
        names = episodes[episode_index % len(episodes)].support
        return SupportSet(part_set.object_name, tuple(part_set.samples[name] for name in names))

    def _accumulate_predictions(
        self, episode: Episode, query_name: str, predictions: list[Prediction]
    ) -> None:
        for prediction in predictions:
            accumulator = self._accumulators[episode.set, prediction.method]
            accumulator.add_prediction(episode.trial, query_name, prediction)
            self._devices.add(prediction.device)
            self._precisions.update(prediction.precisions)

    def _update_galleries(
        self, part_set: PartSet, episode: Episode, query_name: str, predictions: list[Prediction]
    ) -> None:
        view = part_set.read_view(query_name)
        caption = f"{part_set.name}: {query_name}, taught from {', '.join(episode.support)}"
        for prediction in predictions:
            gallery = self.galleries[f"{part_set.group} · {prediction.method}"]
            gallery.add_image(caption, prediction.confusion, view.rgb, view.labels, prediction.labels)

    def _score_set(self, part_set: PartSet, method: str) -> ScoreRow:
        accumulator = self._accumulators[part_set.name, method]
        return score_set(
            part_set.name,
            method,
            part_set.parts,
            accumulator.confusion_by_trial,
            accumulator.confidence,
            accumulator.instance_counts_by_trial,
        )


def drop_unavailable_backbones(settings: Settings, on_warning: Callable[[str], None]) -> Settings:
    """Returns `settings` without the backbones that fail to load. The last remaining one is always kept."""
    available = list(settings.backbones)
    for name in settings.backbones:
        if len(available) > 1:
            try:
                load_backbones(settings.model_copy(update={"backbones": (name,)}))
            except UnavailableError as error:
                available.remove(name)
                on_warning(f"Skipping the backbone {name}: {error}")
    return settings.model_copy(update={"backbones": tuple(available)})
