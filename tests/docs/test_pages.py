"""The manual's generated parts are current, its links lead somewhere, and its commands run."""

import re
import shutil
import subprocess
import sys

import polars
import pytest

from docs.generate import PROTOCOLS, pages, regenerated
from protocols.trials.samples import write_samples
from tests.support.commands import ROOT, user_environment

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
FOLLOWED_ELSEWHERE = {"deployment.md"}
RUNNABLE = [
    page for page in pages() if BLOCK.search(page.read_text()) and page.name not in FOLLOWED_ELSEWHERE
]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", pages(), ids=name_of)
def test_the_page_is_current_and_its_links_exist(page):
    text = page.read_text()
    assert text == regenerated(text), "run: make docs"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_protocol_has_its_diagram():
    drawn = {name for page in pages() for name in re.findall(r"<!-- diagram: (\S+) -->", page.read_text())}
    assert drawn == PROTOCOLS.keys()


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_commands_of_the_page_run(page, tmp_path):
    """In one shell, so that a service which one block starts is there for the next."""
    write_samples(tmp_path, 4000, 2000)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    few = tmp_path / "configs" / "homomorphic" / "data"  # Paillier is slow, so it gets few rows.
    few.mkdir(exist_ok=True)
    ids = polars.read_csv(tmp_path / "small_bureau.csv").select("customer_id").head(24)
    for name in ("small_bureau.csv", "small_bank.csv"):
        polars.read_csv(tmp_path / name).join(ids, on="customer_id").write_csv(few / name)
    script = ["trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT"]
    for number, (language, text) in enumerate(BLOCK.findall(page.read_text())):
        if language == "python":
            (tmp_path / f"block{number}.py").write_text(text)
        script.append(text if language == "sh" else f"{sys.executable} block{number}.py")
    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        cwd=tmp_path,
        env=user_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
