"""The text of the `configs` command."""

import dataclasses

from ._loading import packaged_configs
from ._schema import Config, setting_text


def describe_packaged() -> str:
    return _columns(packaged_configs())


def describe_config(config: Config) -> str:
    """Each key as an override would set it, beside its help."""
    lines = {}
    for settings in (config, config.agent):
        for field in dataclasses.fields(settings):
            if field.name != "agent":
                text = setting_text(getattr(settings, field.name))
                lines[f"{settings.key_prefix}{field.name}={text}"] = field.metadata.get("help", "")
    return _columns(lines)


def _columns(lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join(f"{left:<{width}}  {right}" for left, right in lines.items())
