"""Stepping a batched environment, whichever way it starts its next episodes."""

import logging
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from border_hydra.config.run import EnvConfig
from border_hydra.envs.batched import build, conventions, masks, snapshot
from border_hydra.envs.batched.arrays import as_array, as_tensors, device_of, map_arrays
from border_hydra.envs.batched.scores import Scores
from border_hydra.envs.batched.simulator import Simulator, own_generators, within
from border_hydra.envs.calls import Call, CallLog, make_again
from border_hydra.envs.copies.batch import LARGEST_REWARD
from border_hydra.envs.plain_data import decode, encode
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import all_finite
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError, NonFiniteError

log = logging.getLogger("border_hydra")

_MOST_DOUBTS = 16  # more than chance gives, even in a task with a few states


class VectorSimulator(Simulator):
    """Turns a batched environment's answers into `Steps`, in arrays of our own: it may reuse its arrays."""

    _not_restored = "the simulator's state cannot be restored, so new episodes begin"

    def __init__(
        self,
        config: EnvConfig,
        spaces: Spaces,
        rng: np.random.Generator,
        n_copies: int,
        training: bool = False,
        render: bool = False,
    ) -> None:
        super().__init__(config, spaces, rng)
        self._generators = own_generators(config, int(rng.spawn(1)[0].integers(2**31)))
        with within(self._generators):
            self._env = env = self._stack.enter_context(build.opened(config, n_copies, render))
        self.n_copies = int(conventions.attribute(env, "num_envs"))
        self.metadata = getattr(env, "metadata", {})
        self._all, self.calls = range(self.n_copies), CallLog(1)
        # One that declares no mode has been seen to report its last observations.
        self._mode = conventions.declared_mode(env, config.id) or AutoresetMode.SAME_STEP
        self._finite_horizon = conventions.has_finite_horizon(env)
        self._mask_method = masks.mask_method(env) if spaces.masks == "method" else None
        is_atari = training and build.is_atari(config)
        self._clips, self._counts_lives = (
            is_atari and on for on in (config.atari.clip_reward, config.atari.episodic_life)
        )
        self._tells_of_lost_steps, self.reported_last_observations = training, False
        self._doubts: int | None = 0  # None once a last observation has differed from the next first one

    def reset(self, seed: int) -> None:
        *wrappers, simulator = conventions.layers(self._env)
        if self._generators:
            self._generators.seed(seed)
        with within(self._generators):
            if conventions.is_envpool(simulator):
                self._replace_pool(wrappers, simulator, seed)
                obs, info = self._env.reset()
            else:
                obs, info = self._env.reset(seed=seed)
        self._device = device_of(obs)
        self._scores = Scores(self.n_copies, self._config, self._spaces.info)
        self._resetting: np.ndarray | None = None  # the rows whose next step only resets
        self._lives = np.array(info["lives"]) if self._counts_lives else None
        self.obs = self._encoded(obs)
        self.masks = self._masks(self.obs, info) if self._spaces.masks else None

    def _replace_pool(self, wrappers: list[Any], pool: Any, seed: int) -> None:
        """EnvPool takes a seed only when it is built."""
        spec = type(pool.spec)(pool.spec.config._replace(seed=seed, env_seed=[]))
        new = type(pool)(spec)
        vars(new).update({name: value for name, value in vars(pool).items() if name.startswith("_render")})
        if wrappers:
            wrappers[-1].env = new
        else:
            self._env = new

    def step(self, actions: np.ndarray) -> Steps:
        actions = np.asarray(actions, self._spaces.actions.dtype)
        decoded = self._spaces.actions.decode_batch(actions)
        with within(self._generators):
            answer = self._env.step(decoded if self._device is None else as_tensors(decoded, self._device))
        if len(answer) != 5 or not isinstance(answer[4], Mapping):
            raise InputError(
                f"{self._config.id}: step must return (obs, reward, terminated, truncated, info), with one "
                "dictionary as the info."
            )
        obs, reward = self._encoded(answer[0]), self._column(answer[1], "reward", np.float64)
        terminated, truncated = (
            self._column(answer[i], n, bool) for i, n in ((2, "terminated"), (3, "truncated"))
        )
        info, skipped = dict(answer[4]), self._resetting
        if skipped is not None:
            reward[skipped], terminated[skipped], truncated[skipped] = 0.0, False, False
        if not np.abs(reward).max() <= LARGEST_REWARD:
            row = int(np.argmax(~(np.abs(reward) <= LARGEST_REWARD)))
            raise self._non_finite(f"the reward {reward[row]}", row)
        ended, valid = terminated | truncated, None if skipped is None else ~skipped
        numbers = self._scores.add_declared(valid, ended, info)
        episodes = self._scores.add(reward, valid, ended, info)
        if self._finite_horizon:
            terminated = ended.copy()
        steps = Steps(
            self._all, self.obs, actions, reward, obs, terminated, truncated, numbers, episodes, [], valid
        )
        if self.masks is not None:
            over = None if self._mode is AutoresetMode.SAME_STEP else ended
            steps.extras.update(mask=self.masks, next_mask=self._masks(obs, info, over))
        self.obs, self.masks, self._resetting = obs, steps.extras.get("next_mask"), None
        if episodes:
            steps = self._end_episodes(steps, ended, info)
        return self._for_learning(steps, ended, info)

    def _end_episodes(self, steps: Steps, ended: np.ndarray, info: dict[str, Any]) -> Steps:
        """Bring the ended copies to their next episodes, and give their rows the last observations."""
        final = conventions.final_observations(info)
        self.reported_last_observations = final is not None
        if self._mode is AutoresetMode.SAME_STEP:
            return self._with_last_observations(steps, ended, final, info.get("final_info"))
        if final is not None:
            raise InputError(
                f"{self._config.id} declares the autoreset mode {self._mode.name}, but reports its last "
                f"observations in the info, as SAME_STEP does. {conventions.DECLARE}"
            )
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
            return steps
        with within(self._generators):
            mask = ended.copy() if self._device is None else as_tensors(ended.copy(), self._device)
            obs, info = self._env.reset(options={"reset_mask": mask})
        self.obs = self.obs.copy()
        self.obs[ended] = self._encoded(obs, ended)
        if self.masks is not None:
            self.masks = np.where(ended[:, None], self._masks(self.obs, info, ~ended), self.masks)
        return steps

    def _with_last_observations(self, steps: Steps, ended: np.ndarray, final: Any, final_info: Any) -> Steps:
        """A time limit cannot be bootstrapped from an unknown observation, so such a row is not valid."""
        next_obs, known = steps.next_obs.copy(), ended if final is not None else np.zeros_like(ended)
        next_obs[ended] = steps.obs[ended] if final is None else self._encoded(final, ended)
        if self.masks is not None:
            last = masks.given_masks(self._spaces, next_obs, final_info or {}, None)
            known = known & last.any(axis=1)
            steps.extras["next_mask"] = np.where(ended[:, None], self._spaces.allowed(last), self.masks)
        if final is not None and self._doubts is not None:
            self._check_last_observations(steps, next_obs, ended & ~steps.terminated)
        lost = ended & ~steps.terminated & ~known
        if lost.any() and self._tells_of_lost_steps:
            self._tells_of_lost_steps = False
            log.info(
                f"{self._config.id} does not report an episode's last observation or mask, so the step that "
                'meets its time limit is not learned from. It can, in info["final_obs"] and "final_info".'
            )
        return steps._replace(next_obs=next_obs, valid=~lost if lost.any() else None)

    def _check_last_observations(self, steps: Steps, last: np.ndarray, cut_off: np.ndarray) -> None:
        """Refuse last observations that always equal the next first ones: the reset has overwritten them."""
        assert self._doubts is not None
        for row in np.flatnonzero(cut_off).tolist():
            if not np.array_equal(last[row], self.obs[row]):
                self._doubts = None
                return
            self._doubts += not np.array_equal(last[row], steps.obs[row])
        if self._doubts >= _MOST_DOUBTS:
            raise InputError(
                f"The last observations that {self._config.id} reports are the next episodes' first ones. "
                "Copy them before it resets, or return a new array from each step."
            )

    def _for_learning(self, steps: Steps, ended: np.ndarray, info: dict[str, Any]) -> Steps:
        """Apply Atari's conventions for training, and close off the rows that are not valid."""
        reward, terminated = steps.reward, steps.terminated
        if self._clips:
            np.clip(reward, -1.0, 1.0, out=reward)
        if self._lives is not None:
            lives = np.array(info["lives"])
            terminated |= (lives < self._lives) & ~ended
            self._lives = lives
        if steps.valid is not None:
            reward *= steps.valid
            terminated |= ~steps.valid
        return steps

    def _call(self, call: Call) -> list[Any]:
        """Call the simulator's own method once, or else its copies', as a `SyncVectorEnv` can."""
        layers = list(conventions.layers(self._env))
        with within(self._generators):
            if hasattr(layers[-1], "call") and not any(hasattr(layer, call.name) for layer in layers):
                return list(layers[-1].call(call.name, *call.args, **call.kwargs))
            return [call.on(layers, self._config.id)]

    def summary(self, copy: int) -> dict[str, float]:
        return self._scores.so_far(copy)

    def render(self) -> Any:
        frames = self._env.render()
        frames = frames if frames is None or isinstance(frames, tuple | list) else as_array(frames)
        return frames[0] if frames is not None and np.ndim(frames[0]) == 3 else frames

    def _encoded(self, obs: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """Encode the observations of all copies, or of some `rows`, as a fresh array."""
        obs = map_arrays(as_array if rows is None else lambda part: as_array(part)[rows], obs)
        if isinstance(obs, np.ndarray) and obs.dtype == object:  # Gymnasium's final_obs
            encoded = self._spaces.encode_each(list(obs))
        else:
            encoded = self._spaces.encode_obs_batch(obs).copy()
        if rows is None and len(encoded) != self.n_copies:
            raise InputError(
                f"{self._config.id} gave {len(encoded)} observations for {self.n_copies} copies."
            )
        if not all_finite(encoded):
            row, index = np.argwhere(~np.isfinite(encoded))[0]
            copy = row if rows is None else np.flatnonzero(rows)[row]
            raise self._non_finite(f"an observation with {encoded[row, index]} at index {index}", copy)
        return encoded

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        array = as_array(values)
        if array.size != self.n_copies:
            raise InputError(
                f"{self._config.id} returned {name} of shape {array.shape}, but it must be one value for "
                f"each of its {self.n_copies} copies."
            )
        return array.astype(dtype).reshape(-1)

    def _masks(self, obs: np.ndarray, info: dict[str, Any], over: np.ndarray | None = None) -> np.ndarray:
        with within(self._generators if self._mask_method else None):
            flags = masks.given_masks(self._spaces, obs, info, self._mask_method)
        return masks.checked(self._spaces, flags, over)

    def _non_finite(self, what: str, copy: int) -> NonFiniteError:
        steps = int(self._scores.lengths[copy])
        return NonFiniteError(
            f"{self._config.id} returned {what} in copy {copy}, {steps} steps into an episode."
        )

    def _capture(self) -> Any:
        if (inner := snapshot.capture(self._env)) is None:
            return None
        scores = self._scores.returns, self._scores.lengths, self._scores.succeeded
        generators = self._generators and self._generators.state_dict()
        state = {"env": inner, "ours": encode([self.obs, self.masks, self._resetting, *scores, generators])}
        return state | ({"sums": encode(self._scores.sums)} if self._spaces.info else {})

    def _restore(self, state: Any) -> bool:
        (calls,) = self.calls.schedules([0])  # for what they changed that the state leaves out
        if not make_again(chain(*calls.values()), self._call) or state is None:
            return False
        # A step first, so that it has the attributes that steps create.
        self.step(self.random_actions(self._rng))
        if not snapshot.restore(self._env, state["env"]):
            return False
        self.obs, self.masks, self._resetting, *scores, generators = decode(state["ours"])
        self._scores.returns, self._scores.lengths, self._scores.succeeded = scores
        if self._spaces.info:
            self._scores.sums = decode(state["sums"])
        if self._generators:
            self._generators.load_state_dict(generators)
        return True
