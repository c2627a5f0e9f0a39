"""profile.html: is this provider's data worth buying?"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from protocols.reports.rendering import render
from protocols.roles import CLIENT

FORMAT = 1
"""Of profile.json."""
GRADES = {"strong": 0.3, "medium": 0.1, "weak": 0.02, "none": -1.0}
"""The least IV of each, by the usual rule of thumb in credit scoring."""
UNSTABLE_PSI = 0.25
Document = Mapping[str, Any]


def surely(column: Document, figure: str) -> float:
    """The low end of a figure's interval, so that noise alone earns no grade and no warning."""
    return float((column[f"{figure}_interval"] or [column[figure]])[0] or 0)


def _graded(column: Document, by: str | None) -> Document:
    if (column["owner"], column["name"]) == (CLIENT, by):  # It differs between its own segments, of course.
        column = {**column, "psi": None, "psi_interval": None, "psi_by_segment": None}
    grade = next(name for name, least in GRADES.items() if surely(column, "iv") >= least)
    return {**column, "grade": grade, "unstable": surely(column, "psi") >= UNSTABLE_PSI}


def page(document: Document) -> str:
    """`document` is what profile.json holds."""
    columns = [_graded(column, document["by"]) for column in document["columns"]]
    providers = [
        {**provider, "columns": offered, "grades": Counter(column["grade"] for column in offered)}
        for provider in document["providers"]
        for offered in [[column for column in columns if column["owner"] == provider["owner"]]]
    ]
    return render(
        "profile.html",
        profile=document,
        providers=providers,
        own=[column for column in columns if column["owner"] == CLIENT],
        least_iv=GRADES,
        unstable_psi=UNSTABLE_PSI,
        top_iv=max(((each["iv_interval"] or [each["iv"]])[-1] or 0 for each in columns), default=0),
    )
