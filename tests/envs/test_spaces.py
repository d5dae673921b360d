import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatten

from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

TWO = Discrete(2)
VECTORS = [
    Box(-1, 1, (3,), np.float64),
    Box(-np.inf, np.inf, ()),
    Box(-5, 5, (2, 3), np.int64),
    Box(0, 255, (4, 128), np.uint8),
    Discrete(4, start=-2),
    MultiDiscrete([2, 3], start=[1, -1]),
    MultiBinary(3),
    Tuple([Discrete(3), Box(np.float32([0, -np.inf]), np.float32([1, 2]))]),
    Dict(a=Box(0, 1, (2,)), b=Dict(c=Discrete(2), d=Tuple([MultiBinary((2, 2))]))),
]


def stack(items):
    if isinstance(items[0], dict):
        return {key: stack([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(stack(list(part)) for part in zip(*items, strict=True))
    return np.stack(items)


@pytest.mark.parametrize("space", VECTORS, ids=str)
def test_vectors_match_gymnasiums_flatten(space):
    space.seed(0)
    samples = [space.sample() for _ in range(5)]
    expected = np.array([flatten(space, sample) for sample in samples], np.float32)
    spaces = Spaces(space, TWO)
    assert spaces.obs_shape == expected.shape[1:] and not spaces.pixels
    for encoded in (
        np.stack([spaces.encode_obs(s) for s in samples]),
        spaces.encode_obs_batch(stack(samples)),
    ):
        np.testing.assert_array_equal(encoded, expected, strict=True)


@pytest.mark.parametrize("space", VECTORS, ids=str)
def test_spaces_survive_strict_json(space):
    action = Box(np.float32([-np.inf, 0]), np.float32([3, np.inf]))
    loaded = Spaces.from_json(json.loads(json.dumps(Spaces(space, action).to_json(), allow_nan=False)))
    assert loaded.observation == space and loaded.action == action


def test_damaged_json_is_an_input_error():
    with pytest.raises(InputError, match="damaged"):
        Spaces.from_json({"observation": {"type": "Box"}})


def test_dictionary_keys_are_matched_by_name():
    goal, pose = Box(0, 9, (1,)), Box(0, 9, (2,))
    one, other = (Spaces(Dict([("pose", pose), ("goal", goal)][::order]), TWO) for order in (1, -1))
    assert one.mismatch(other) is None
    for spaces in (one, other):
        assert spaces.encode_obs({"pose": [2, 3], "goal": [1]}).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("shape", "channels", "frame_channels", "pick"),
    [
        ((10, 12), 1, 1, lambda image, c: image),
        ((10, 12, 3), 3, 3, lambda image, c: image[:, :, c]),
        ((4, 10, 12), 4, 1, lambda image, c: image[c]),
        ((2, 10, 12, 3), 6, 3, lambda image, c: image[c // 3, :, :, c % 3]),
        ((2, 3, 10, 12), 6, 3, lambda image, c: image[c // 3, c % 3]),
    ],
)
def test_images_become_channels_first(shape, channels, frame_channels, pick):
    spaces = Spaces(Box(0, 255, shape, np.uint8), TWO)
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.stack([pick(image, c) for c in range(channels)])
    assert (spaces.obs_shape, spaces.frame_channels) == ((channels, 10, 12), frame_channels)
    np.testing.assert_array_equal(spaces.encode_obs(image), expected, strict=True)
    np.testing.assert_array_equal(spaces.encode_obs_batch(image[None]), expected[None], strict=True)
    assert not np.shares_memory(spaces.encode_obs(image), image)


def test_discrete_actions_count_from_zero():
    spaces, rng = Spaces(TWO, Discrete(3, start=-1)), np.random.default_rng(0)
    assert spaces.encode_action_batch([[-1], [1]]).tolist() == [0, 2]
    assert {spaces.decode_action(spaces.random_action(rng)) for _ in range(50)} == {-1, 0, 1}


def test_box_actions_get_the_spaces_shape_dtype_and_bounds():
    space = Box(np.array([[0.1], [-3.0]]), np.array([[0.3], [np.inf]]), dtype=np.float64)
    plain = Spaces(TWO, Box(np.float32([-1, 0]), np.float32([1, 9])))
    for given, clipped in ([0.5, 9], [0.5, 9]), ([-3, 1], [-1, 1]), ([0, 10], [0, 9]):
        action = np.float32(given)
        assert plain.decode_action(action).tolist() == clipped and plain.decode_action(action) is not action
    decoded = Spaces(TWO, space).decode_action(np.float32([0.3, 50]))  # float32's 0.3 is above float64's
    assert decoded in space and decoded.tolist() == [[0.3], [50]]
    assert Spaces(TWO, Box(0, 5, (2,), np.int32)).decode_action(np.float32([1.9, 7])).tolist() == [2, 5]


def test_random_actions_fill_any_bounds():
    low, high = np.float32([2, 1, -np.inf, -np.inf]), np.float32([6, np.inf, -1, np.inf])
    spaces, rng = Spaces(TWO, Box(low, high)), np.random.default_rng(0)
    actions = np.stack([spaces.random_action(rng) for _ in range(2000)])
    assert (actions >= low).all() and (actions <= high).all()
    np.testing.assert_allclose(actions.mean(0), [4, 2, -2, 0], atol=0.1)
    np.testing.assert_allclose(actions.std(0), [4 / 12**0.5, 1, 1, 1], atol=0.1)


def test_mismatch_names_both_sides():
    spaces = Spaces(Box(0, 1, (3,)), TWO)
    assert spaces.mismatch(Spaces(Box(-9, 9, (3,), np.float64), TWO)) is None
    assert "Box(3,) in one and Box(4,)" in spaces.mismatch(Spaces(Box(0, 1, (4,)), TWO))
    assert "start=1" in spaces.mismatch(Spaces(Box(0, 1, (3,)), Discrete(2, start=1)))


def test_what_cannot_be_encoded_is_refused():
    with pytest.raises(InputError, match=r"observation\['mission'\] is Text"):
        Spaces(Dict(mission=Text(5)), TWO)
    with pytest.raises(InputError, match="MultiDiscrete"):
        Spaces(TWO, Text(5))
    with pytest.raises(InputError, match="-1 is outside"):
        Spaces(TWO, TWO).encode_obs(-1)
