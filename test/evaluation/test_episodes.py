from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import PartSet
from oiparts_ros.evaluation.episodes import Episode, load_episodes, plan_episodes, save_episodes


def create_part_set(name="mug", exemplars=""):
    return PartSet(name, "tool", name, ("handle",), dict.fromkeys("abcdefghij"), tuple(exemplars))


@pytest.mark.parametrize(("shots", "supports"), [(1, ["a", "b", "c"]), (2, ["ab", "bc", "ca"]), (3, ["abc"])])
def test_fixed_episodes_cycle_through_the_exemplars(shots, supports):
    episodes = plan_episodes([create_part_set(exemplars="abc")], shots=shots)
    assert episodes == [Episode("mug", tuple(support), tuple("defghij")) for support in supports]


@given(shots=st.integers(1, 9), count=st.integers(1, 60), seed=st.integers(0, 2**32))
def test_sampled_episodes_are_deterministic_with_disjoint_exemplars_and_queries(shots, count, seed):
    sets = [create_part_set("mug"), create_part_set("cup")]
    episodes = plan_episodes(sets, shots=shots, count=count, seeds=[seed])
    assert episodes == plan_episodes(sets, shots=shots, count=count, seeds=[seed])
    assert [len(set(episode.support)) for episode in episodes] == [shots] * count
    exemplars = {(episode.set, name) for episode in episodes for name in episode.support}
    assert exemplars.isdisjoint((episode.set, episode.queries[0]) for episode in episodes)


def test_the_episodes_of_a_seed_are_independent_of_other_seeds():
    episodes = plan_episodes([create_part_set()], seeds=[1, 2])
    assert episodes[1000:] == plan_episodes([create_part_set()], seeds=[2])
    assert [episode.support for episode in episodes[:1000]] != [
        episode.support for episode in episodes[1000:]
    ]


@pytest.mark.parametrize(
    ("exemplars", "shots", "message"),
    [("ab", 3, "too few"), ("", 10, "too few"), ("abcdefghij", 1, "nothing to score")],
)
def test_a_set_with_too_few_samples_is_rejected(exemplars, shots, message):
    with pytest.raises(InputError, match=message):
        plan_episodes([create_part_set(exemplars=exemplars)], shots=shots)


def create_set_with_scenes():
    """The exemplars a, b and c are from the scenes 1, 2 and 3. The scene of the query j is unknown."""
    return replace(create_part_set(exemplars="abc"), scenes=dict(zip("abcdefghi", "123112234", strict=True)))


def test_fixed_episodes_exclude_the_scenes_of_all_their_exemplars():
    episodes = plan_episodes([create_set_with_scenes()], shots=2)
    assert ["".join(episode.queries) for episode in episodes] == ["hij", "deij", "fgij"]


@given(shots=st.integers(1, 3), seed=st.integers(0, 2**32))
def test_sampled_episodes_take_exemplars_from_other_scenes(shots, seed):
    scene_set = create_set_with_scenes()
    episodes = plan_episodes([scene_set], shots=shots, count=14, seeds=[seed])
    assert {episode.queries[0] for episode in episodes} == set("ij" if shots == 3 else "defghij")
    for episode in episodes:
        support_scenes = {scene_set.scenes[name] for name in episode.support}
        assert len(support_scenes - {scene_set.scenes.get(episode.queries[0])}) == shots


def test_queries_from_an_exemplars_scene_are_rejected(tmp_path):
    single_scene_set = replace(create_part_set(exemplars="a"), scenes=dict.fromkeys("abcdefghij", "1"))
    with pytest.raises(InputError, match="from other scenes"):
        plan_episodes([single_scene_set], count=1)
    save_episodes([Episode("mug", ("a",), ("d",))], tmp_path / "episodes.json")
    with pytest.raises(InputError, match="'d' from the scene of its exemplar 'a'"):
        load_episodes(tmp_path / "episodes.json", [single_scene_set])


def test_saved_episodes_round_trip(tmp_path):
    sets = [create_part_set("mug"), create_part_set("cup", "a")]
    episodes = plan_episodes(sets)
    save_episodes(episodes, tmp_path / "episodes.json")
    assert load_episodes(tmp_path / "episodes.json", sets) == episodes
    assert load_episodes(tmp_path / "episodes.json", sets[1:]) == episodes[-1:]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"set": "mug", "support": ["a"], "queries": ["a"]}]', "both exemplar and query"),
        ('[{"set": "mug", "support": ["z"], "queries": ["a"]}]', "which mug lacks"),
        ('[{"set": "mug", "support": [], "queries": ["a"]}]', "without support"),
        ('[{"set": "cup", "support": ["b"], "queries": ["a"]}]', "no episode of these sets"),
        ('[{"set": "mug"', "not a file from --save-episodes"),
    ],
)
def test_invalid_episode_files_are_rejected(tmp_path, text, message):
    (tmp_path / "episodes.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_episodes(tmp_path / "episodes.json", [create_part_set()])
