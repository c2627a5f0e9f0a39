"""Which of a label's two classes is the positive one."""

from protocols.tables.parse import numerals
from protocols.tables.parse.cells import as_text, category
from runtime.errors import InputError

# The event that a model is to predict, and words for its absence.
_EVENTS = {
    "yes",
    "y",
    "true",
    "t",
    "positive",
    "pos",
    "+",
    "bad",
    "default",
    "fraud",
    "malignant",
    "ja",
    "是",
}
_NON_EVENTS = {"no", "n", "false", "f", "negative", "neg", "-", "good", "paid", "normal", "benign", "healthy"}
_NEGATIONS = ("no ", "no_", "no-", "non", "not")


def _key(value: object) -> str | float:
    text = category(as_text(value)) or ""
    return numerals.readings(text).get(".", text.casefold())


def _rank(value: object) -> tuple[float, str]:
    key = _key(value)
    if isinstance(key, float):
        return key, ""
    return (key in _EVENTS) - (key in _NON_EVENTS or key.startswith(_NEGATIONS)), key


def positive_class(first: object, second: object, positive: str | None = None) -> str:
    """The positive one of two label values, as text. Their order is irrelevant, so that owners agree.

    That is `positive` if given; else the larger number; else the word for the event; else the later word.
    """
    if positive is None:
        chosen = [max(first, second, key=_rank)]
    else:
        chosen = [value for value in (first, second) if _key(value) == _key(positive)]
    if not chosen:
        raise InputError("data.positive is neither of the label's two values.", "spell it as the table does.")
    return category(as_text(chosen[0])) or ""
