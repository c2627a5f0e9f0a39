"""Which of a label's two classes is the positive one: the event that a model is to predict."""

import re

from protocols.tables.parse import numerals
from protocols.tables.parse.cells import as_text, category
from runtime.errors import InputError

_EVENT = re.compile(
    r"yes|y|true|pos(itive)?|bad|default\w*|delinquen\w*|overdue|late|arrears|npl|fraud\w*|charged?off|writ\w*off"
    r"|bankrupt\w*|insolven\w*|churn\w*|attrit\w*|lapsed|fail\w*|malignant|abnormal|sick|ill|disease\w*|dead|died"
    r"|deceased|death|spam|ja|oui|s[ií]|sim|是|坏|坏客户|违约|逾期|欺诈|阳性|\+|>=?"
)
_NO_EVENT = re.compile(
    r"n|false|neg(ative)?|good|(re)?paid|paidoff|performing|current|ontime|settled|solvent|legit\w*|genuine|normal"
    r"|benign|healthy|alive|living|retained|stayed|ham|nein|否|好|好客户|正常|阴性|-|<=?"
)
_NEGATION = re.compile(r"(?:no|not|non|never)(?:[ _-]+|$)|(?:non|not|no|un)(?=[a-z]{4})|[未非不无]")
_INNER_NEGATION = re.compile(r"[ _-](?:no|not|never|without)[ _-]|^without|n't|free$")
_SECOND_PARTS = re.compile(r"[ _-](?=off|time)")
_ASKING = "set data.positive, or give init --positive, to the value that the model is to predict."


def _key(value: object) -> str | float:
    text = category(as_text(value)) or ""
    return numerals.readings(text).get(".", text.casefold())


def _leaning(key: str | float, other: str | float) -> int:
    """1 for the event, -1 for its absence, and 0 where the words do not say."""
    if isinstance(key, float):
        return (key > other) - (key < other) if isinstance(other, float) else -(key == 0)
    if {key, other} == {"t", "f"}:  # Beside another letter, these may stand for anything.
        return 1 if key == "t" else -1
    words = re.findall(r"[^\W_]+|^[<>]=?|^[-+]$", _SECOND_PARTS.sub("", key))
    leaning = any(map(_EVENT.fullmatch, words)) or -any(map(_NO_EVENT.fullmatch, words))
    if negation := _NEGATION.match(key):
        rest = key[negation.end() :]
        # "unpaid" is negated, but "notified" and "unknown" only begin like it.
        opposite = _leaning(rest, "") or int(rest == other or not rest or not negation[0].isalpha())
        return -opposite or leaning
    return 0 if _INNER_NEGATION.search(key) else leaning  # "disease free" names no disease.


def positive_class(first: object, second: object, positive: str | None = None) -> str:
    """The positive one of two label values, as text. Their order is irrelevant, so that owners agree.

    That is `positive` if given; else the larger number; else the one whose words name the event.
    """
    keys = _key(first), _key(second)
    if positive is not None:
        if _key(positive) not in keys:
            raise InputError(
                "data.positive is neither of the label's two values.", "spell it as the table does."
            )
        is_first = _key(positive) == keys[0]
    elif difference := _leaning(*keys) - _leaning(*keys[::-1]):
        is_first = difference > 0
    else:
        raise InputError("the label's two values do not say which of them is the event.", _ASKING)
    return category(as_text(first if is_first else second)) or ""
