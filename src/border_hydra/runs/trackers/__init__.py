"""Sends a run's records to W&B, TensorBoard or MLflow. Importing this package imports none of them."""

from border_hydra.runs.trackers.backend import JOB_SCORE, run_name
from border_hydra.runs.trackers.tracker import Tracker, check_tracker, make_tracker

__all__ = ["JOB_SCORE", "Tracker", "check_tracker", "make_tracker", "run_name"]
