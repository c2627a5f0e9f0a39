"""The protocols of `join`: for each flow, one to prepare and one for a session."""

from protocols.join.sealed import steps as sealed
from protocols.join.shuffled import steps as shuffled

PROTOCOLS = (sealed.PREPARE, sealed.SESSION, shuffled.PREPARE, shuffled.SESSION)
