import pytest

from protocols.reports.profile import page
from tests.reports.pages import HOSTILE, Page, profile_of


@pytest.mark.parametrize(
    ("ivs", "reach", "verdict"),
    [
        (
            [0.5, 0.12, 0.05, 0],
            0.01,
            "Worth a model. Columns that predict the outcome well by themselves: 2 of 4.",
        ),
        ([0.12, 0], None, "Worth a model."),
        ([0.12, 0], 0.05, "Weak."),
        ([0.12, 0], 0.11, "No signal found."),
        ([], None, "No signal found."),
    ],
)
def test_the_verdict_credits_nothing_to_noise(ivs, reach, verdict):
    assert verdict in Page(page(profile_of(ivs, reach=reach))).text


def test_the_column_of_the_segments_is_not_said_to_shift_between_them():
    document = profile_of([0.5])
    assert "0.400" in Page(page(document)).text
    assert "0.400" not in Page(page({**document, "by": "column 1"})).text


def test_users_text_stays_text():
    spelled = HOSTILE.replace("{", "{{").replace("}", "}}") + "{}"
    text = Page(page(profile_of([0.5] * 30, name="n" + spelled, label="l" + spelled))).text
    assert f"Data profile: n{HOSTILE}" in text
    assert f"n{HOSTILE}29" in text
    assert f"l{HOSTILE}11" in text
