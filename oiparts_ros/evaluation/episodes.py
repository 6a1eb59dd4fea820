"""Few-shot episodes: fixed by the set's exemplars, sampled from a seed, or loaded from a file."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import PartSet
from oiparts_ros.evaluation.datasets.base import read_json
from oiparts_ros.utils.output_files import write_output

DEFAULT_EPISODE_COUNT = 1000  # sampled episodes for each group and seed, as in the few-shot literature


@dataclass(frozen=True)
class Episode:
    """Teach `support` as the views of one object, then segment `queries`."""

    set: str
    support: tuple[str, ...]
    queries: tuple[str, ...]
    seed: int | None = None

    @property
    def trial(self) -> str:
        """The pixels of a set's episodes are pooled within a trial, and scores averaged over trials."""
        return "+".join(self.support) if self.seed is None else f"seed {self.seed}"


_EPISODES = TypeAdapter(list[Episode])


def plan_episodes(
    sets: Sequence[PartSet], *, shots: int = 1, count: int | None = None, seeds: Sequence[int] = ()
) -> list[Episode]:
    """Creates the episodes of `sets`, ordered by set.

    Episodes are sampled if `count` or `seeds` is given, and for the sets that list no exemplars.

    Args:
        sets: the sets to evaluate.
        shots: the number of exemplars in each episode.
        count: the number of sampled episodes for each group and seed.
        seeds: the random seeds; by default only 0.
    """
    for part_set in sets:
        _check_sample_count(part_set, shots)
    sampled_sets = [part_set for part_set in sets if count or seeds or not part_set.exemplars]
    episodes = [
        episode
        for part_set in sets
        if part_set not in sampled_sets
        for episode in _generate_fixed_episodes(part_set, shots)
    ]
    for group in dict.fromkeys(part_set.group for part_set in sampled_sets):
        group_sets = [part_set for part_set in sampled_sets if part_set.group == group]
        for seed in dict.fromkeys(seeds or [0]):
            episodes += _sample_episodes(group_sets, shots, count or DEFAULT_EPISODE_COUNT, seed)
    return _sort_by_set(episodes, sets)


def save_episodes(episodes: list[Episode], path: Path) -> None:
    write_output(path, _EPISODES.dump_json(episodes, indent=1), "episode list")


def read_episodes(path: Path) -> list[Episode]:
    return read_json(path, _EPISODES, "a file from --save-episodes")


def load_episodes(path: Path, sets: Sequence[PartSet]) -> list[Episode]:
    """Reads and validates the episodes in `path` that belong to `sets`."""
    sets_by_name = {part_set.name: part_set for part_set in sets}
    if not (episodes := [episode for episode in read_episodes(path) if episode.set in sets_by_name]):
        raise InputError(f"{path} has no episode of these sets; give the sets that it was saved from")
    for episode in episodes:
        part_set = sets_by_name[episode.set]
        if not (episode.support and episode.queries):
            raise InputError(f"{path} has an episode of {episode.set} without support or without queries")
        if missing := {*episode.support, *episode.queries} - part_set.samples.keys():
            raise InputError(f"{path} names the image {min(missing)!r}, which {episode.set} lacks")
        if overlap := {*episode.support} & {*episode.queries}:
            raise InputError(
                f"{path} has {min(overlap)!r} as both exemplar and query; remove it from one list"
            )
        for exemplar, query in itertools.product(episode.support, episode.queries):
            if part_set.is_same_scene(exemplar, query):
                raise InputError(
                    f"{path} has the query {query!r} from the scene of its exemplar {exemplar!r}; remove it"
                )
    return _sort_by_set(episodes, sets)


def check_files(episodes: Sequence[Episode], sets: Sequence[PartSet]) -> None:
    """Reads every file that `episodes` use, so that an invalid file fails before the models load."""
    samples = {part_set.name: part_set.samples for part_set in sets}
    for exemplar in dict.fromkeys(
        samples[episode.set][name] for episode in episodes for name in episode.support
    ):
        exemplar.read_exemplar()
    for query in dict.fromkeys(
        samples[episode.set][name] for episode in episodes for name in episode.queries
    ):
        view = query.read_view()
        query.read_instances(view)
        if query.depth:
            query.depth.read_meters(view.rgb.shape)


def _check_sample_count(part_set: PartSet, shots: int) -> None:
    if not part_set.queries:
        raise InputError(f"{part_set.name} has nothing to score; add images that are not exemplars")
    if shots > (max_shots := len(part_set.exemplars) or len(part_set.samples) - 1):
        raise InputError(
            f"{part_set.name} has {max_shots} possible exemplar(s), too few for {shots} shot(s); "
            "lower --shots, or choose other sets with --only"
        )


def _generate_fixed_episodes(part_set: PartSet, shots: int) -> Iterator[Episode]:
    """Yields an episode for each cyclic window of `shots` exemplars, with the queries of other scenes."""
    exemplars = part_set.exemplars
    for start in range(len(exemplars) if shots < len(exemplars) else 1):
        support = (exemplars * 2)[start : start + shots]
        if not (queries := part_set.list_queries_outside(support)):
            raise InputError(
                f"{part_set.name} has no query outside the scenes of {', '.join(support)}; "
                "add frames of another scene, or lower --shots"
            )
        yield Episode(part_set.name, support, queries)


def _sample_episodes(sets: Sequence[PartSet], shots: int, count: int, seed: int) -> Iterator[Episode]:
    rng = random.Random(seed)
    candidates = [
        (part_set.name, query, exemplars)
        for part_set in sets
        for query, exemplars in _list_eligible_exemplars(part_set, shots, rng).items()
    ]
    rng.shuffle(candidates)
    for name, query, exemplars in itertools.islice(itertools.cycle(candidates), count):
        yield Episode(name, tuple(rng.sample(exemplars, shots)), (query,), seed)


def _list_eligible_exemplars(part_set: PartSet, shots: int, rng: random.Random) -> dict[str, list[str]]:
    """Maps each query to the exemplars from other scenes. Queries with fewer than `shots` are omitted."""
    exemplars, queries = _split_samples(part_set, shots, rng)
    eligible = {
        query: names
        for query in queries
        if len(names := [name for name in exemplars if not part_set.is_same_scene(name, query)]) >= shots
    }
    if not eligible:
        raise InputError(
            f"{part_set.name} has no query with {shots} exemplar(s) from other scenes; "
            "add frames of another scene, or lower --shots"
        )
    return eligible


def _split_samples(part_set: PartSet, shots: int, rng: random.Random) -> tuple[Sequence[str], Sequence[str]]:
    """Returns disjoint lists of exemplar names and query names."""
    if part_set.exemplars:
        return part_set.exemplars, part_set.queries
    names = rng.sample(list(part_set.samples), len(part_set.samples))
    exemplar_count = max(shots, len(names) // 2)
    return names[:exemplar_count], names[exemplar_count:]


def _sort_by_set(episodes: list[Episode], sets: Sequence[PartSet]) -> list[Episode]:
    """Keeps each set's episodes adjacent, so that they reuse the cached features of its images."""
    set_indices = {part_set.name: index for index, part_set in enumerate(sets)}
    return sorted(episodes, key=lambda episode: set_indices[episode.set])
