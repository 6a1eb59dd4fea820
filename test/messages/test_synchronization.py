from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.messages.synchronization import DepthSynchronizer, get_stamp_ns


def create_header(stamp_ms, frame_id="color"):
    return SimpleNamespace(
        stamp=SimpleNamespace(sec=stamp_ms // 1000, nanosec=stamp_ms % 1000 * 10**6), frame_id=frame_id
    )


def create_depth(stamp_ms):
    return SimpleNamespace(header=create_header(stamp_ms))


@given(st.lists(st.integers(900, 1100), unique=True, max_size=20).map(sorted), st.integers(0, 20))
def test_the_nearest_depth_within_tolerance_is_matched_in_any_arrival_order(stamps, early_count):
    synchronizer = DepthSynchronizer()
    for stamp_ms in stamps[:early_count]:
        synchronizer.add_depth(create_depth(stamp_ms))
    frame = synchronizer.add_frame(create_header(1000))
    for stamp_ms in stamps[early_count:]:
        synchronizer.add_depth(create_depth(stamp_ms))
    nearest = min((abs(stamp_ms - 1000) for stamp_ms in stamps if abs(stamp_ms - 1000) <= 20), default=None)
    assert nearest == (frame.depth and abs(get_stamp_ns(frame.depth.header) // 10**6 - 1000))
    assert frame.settled.is_set() == any(stamp_ms >= 1000 for stamp_ms in stamps)


def test_a_frame_keeps_its_depth_after_the_buffer_has_evicted_it():
    synchronizer = DepthSynchronizer()
    frame = synchronizer.add_frame(create_header(0))
    for stamp_ms in range(0, 9000, 33):
        synchronizer.add_depth(create_depth(stamp_ms))
    assert get_stamp_ns(frame.depth.header) == 0


@pytest.mark.parametrize("depth_first", [True, False])
def test_depth_from_the_previous_loop_of_a_bag_is_not_matched(depth_first):
    synchronizer = DepthSynchronizer()
    for stamp_ms in (0, 33, 66, 99):
        synchronizer.add_depth(create_depth(stamp_ms))
        synchronizer.add_frame(create_header(stamp_ms))
    next_loop_depth = create_depth(0)
    if depth_first:
        synchronizer.add_depth(next_loop_depth)
    frame = synchronizer.add_frame(create_header(0))
    if not depth_first:
        assert frame.depth is None
        synchronizer.add_depth(next_loop_depth)
    assert frame.depth is next_loop_depth
    assert synchronizer.add_frame(create_header(33)).depth is None


@pytest.mark.parametrize("depth_loops_first", [True, False])
def test_a_frame_that_lost_its_depth_takes_none_from_the_next_loop(depth_loops_first):
    synchronizer = DepthSynchronizer()
    for stamp_ms in (0, 33, 66, 0) if depth_loops_first else (0, 33, 66):
        synchronizer.add_depth(create_depth(stamp_ms))
    frame = synchronizer.add_frame(create_header(99))
    for stamp_ms in (0, 33, 66, 99):
        synchronizer.add_frame(create_header(stamp_ms))
        synchronizer.add_depth(create_depth(stamp_ms))
    assert frame.depth is None


def pair_by_arrival(events, frame_stamp=0, depth_stamp=0, times=None):
    """`events` are such as "F0 D0 F1". Returns the number of each frame's depth image, or None."""
    synchronizer, frames = DepthSynchronizer(), []
    for index, event in enumerate(events.split()):
        time = times[index] if times else index / 1000
        if event[0] == "F":
            frames.append(synchronizer.add_frame(create_header(frame_stamp), arrival_time=time))
        else:
            synchronizer.add_depth(
                SimpleNamespace(header=create_header(depth_stamp), number=int(event[1:])), time
            )
    return [frame.depth and frame.depth.number for frame in frames]


@pytest.mark.parametrize("stamps", [(0, 0), (7000, 7000), (7000, 7005), (7005, 7000)])
@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("F0 D0 F1 D1 F2 F3", [0, 1, None, None]),
        ("D0 F0 D1 F1 F2 F3", [0, 1, None, None]),
        ("D0 F0 F1 D1 D2 F2", [0, 1, 2]),
        ("F0 F1 F2 D0 D1 D2 F3", [0, 1, 2, None]),
        ("D0 D1 D2 F0 F1 F2 F3", [0, 1, 2, None]),
        ("F0 D0 F1 F2 D2 F3 D3", [0, None, 2, 3]),
        ("D0 D1 F1 D2 D3 F3 D4 D5 F5", [1, 3, 5]),
    ],
)
def test_equal_stamps_pair_by_arrival_order(stamps, events, expected):
    assert pair_by_arrival(events, *stamps) == expected


@given(st.sampled_from(["FD", "DF"]), st.sets(st.tuples(st.sampled_from("FD"), st.integers(0, 6))))
def test_lost_messages_do_not_shift_later_pairs(order, lost):
    arrivals = {
        f"{topic}{number}": number / 30 + order.index(topic) / 500
        for number in range(12)
        for topic in order
        if (topic, number) not in lost
    }
    assert pair_by_arrival(" ".join(arrivals), times=list(arrivals.values()))[-5:] == [7, 8, 9, 10, 11]


@given(st.lists(st.sampled_from("FD"), max_size=90), st.sampled_from([0, 7000]))
def test_equal_stamps_never_reuse_or_reorder_depth(topics, stamp):
    events = " ".join(f"{topic}{index}" for index, topic in enumerate(topics))
    numbers = [number for number in pair_by_arrival(events, stamp, stamp) if number is not None]
    assert numbers == sorted(set(numbers))
    assert bool(numbers) == (set(topics) == {"F", "D"})


def test_depth_with_a_zero_stamp_expires():
    assert pair_by_arrival("D0 F1", times=[0, 60]) == [None]


def test_frames_with_a_repeated_stamp_do_not_reuse_its_depth():
    synchronizer, has_depth = DepthSynchronizer(), []
    for stamp_ms in (1000, 1033, 1066):
        synchronizer.add_depth(create_depth(stamp_ms))
        has_depth.append(synchronizer.add_frame(create_header(1000)).depth is not None)
    assert has_depth == [True, False, False]
