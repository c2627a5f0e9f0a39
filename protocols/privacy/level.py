"""How much noise a session has. Each side states its level, and the strictest holds."""

from typing import Annotated

from pydantic import Field

from protocols.privacy.accounting import UNBOUNDED, Cost, rho_of
from protocols.privacy.settings import LEAST_EPSILON, MOST_EPSILON, PrivacySettings
from runtime.config.schema import Config
from runtime.errors import ProtocolError
from runtime.protocol.messages import Message


class Level(Message):
    """A message of its own, or a field of one."""

    epsilon: Annotated[float, Field(ge=LEAST_EPSILON, le=MOST_EPSILON)] | None  # None means exact.

    @property
    def exact(self) -> bool:
        return self.epsilon is None

    @property
    def cost(self) -> Cost:
        """Of one model or profile."""
        return UNBOUNDED if self.epsilon is None else Cost(rho_of(self.epsilon))


EXACT = Level(epsilon=None)


def own_level(config: Config) -> Level:
    epsilon = config.section(PrivacySettings).epsilon
    return EXACT if epsilon == "exact" else Level(epsilon=epsilon)


def strictest(*levels: Level) -> Level:
    return Level(epsilon=min((level.epsilon for level in levels if level.epsilon), default=None))


def accepted(config: Config, agreed: Level) -> Level:
    """A level that a peer announces as agreed, if it is at least as strict as this side's own."""
    if strictest(agreed, own_level(config)) != agreed:
        raise ProtocolError("the agreed privacy.epsilon is weaker than this side's own")
    return agreed
