"""Fits a project's name and tags to W&B's limits, without the second that importing W&B takes."""

import re
from dataclasses import replace

from border_hydra.config.run import LoggerConfig

LONGEST_PROJECT, LONGEST_TAG = 128, 64


def within_limits(config: LoggerConfig) -> tuple[LoggerConfig, list[str]]:
    """Return the nearest config that W&B accepts, and a sentence for each change."""
    changes = []
    project = config.project and re.sub(r"[/\\#?%:]", "-", config.project)[:LONGEST_PROJECT]
    if project != config.project:
        changes.append(
            f"logger.project={config.project} does not fit W&B, which takes up to {LONGEST_PROJECT} "
            f"characters and none of / \\ # ? % :. Logging to {project} instead. "
            "A team's name goes in logger.entity."
        )
    changes += [
        f"logger.tags holds '{tag}', but W&B takes tags of 1 to {LONGEST_TAG} characters. "
        + (f"Using '{tag[:LONGEST_TAG]}' instead." if tag else "Leaving it out.")
        for tag in config.tags
        if not 0 < len(tag) <= LONGEST_TAG
    ]
    tags = tuple(tag[:LONGEST_TAG] for tag in config.tags if tag)
    return replace(config, project=project, tags=tags), changes
