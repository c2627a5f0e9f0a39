"""The protocols of `join`: one that lists periods and, for each flow, a preparation and a session."""

from protocols.join import periods
from protocols.join.sealed import steps as sealed
from protocols.join.shuffled import steps as shuffled

PROTOCOLS = (periods.SESSION, sealed.PREPARE, sealed.SESSION, shuffled.PREPARE, shuffled.SESSION)
