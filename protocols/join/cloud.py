"""The cloud's side of `join`. It serves both flows."""

from protocols.join.sealed import cloud as sealed
from protocols.join.shuffled import cloud as shuffled
from runtime.part import Part

PART = Part(answers=[*sealed.ANSWERS, *shuffled.ANSWERS])
