"""Where a run's actors are. It is no part of the config, so that no credential is ever written down."""

import dataclasses

from ...configs import Config
from ...utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class Routes:
    ray_address: str | None = None
    redis_url: str | None = dataclasses.field(default=None, repr=False)

    def has_actors(self, config: Config) -> bool:
        """InputError if an address has no use."""
        for name in ("ray_address", "redis_url"):
            if (given := getattr(self, name)) is not None and not (isinstance(given, str) and given.strip()):
                raise InputError(f"{name} is empty or is not text; give the address, or leave it out")
        if self.ray_address and not config.actors:
            raise InputError(f"ray_address={self.ray_address} has no use here; add --config.actors=N, or a --sweep")
        if (config.actors or self.redis_url) and not config.total_steps:
            raise InputError("actors have no use with total_steps=0; raise it, or leave actors and redis_url out")
        return bool(config.actors or self.redis_url)
