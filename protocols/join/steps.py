"""The protocols of `join`: for each flow a preparation and a session, and one that lists periods."""

from protocols.join import periods
from protocols.join.sealed import steps as sealed
from protocols.join.shuffled import steps as shuffled

PROTOCOLS = (sealed.PREPARE, sealed.SESSION, shuffled.PREPARE, shuffled.SESSION, periods.SESSION)
