"""The manual's generated parts are current, its links lead somewhere, and its commands run."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import polars
import pytest

from docs.generate import PROTOCOLS, pages, regenerated
from protocols.trials.samples import write_samples
from tests.support.commands import ROOT, cli, user_environment
from tests.support.hosts import free_address

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
PLAIN_COMMAND = re.compile(r"run-party ([^$&|;<>*\n]*)\n+")
FOLLOWED_ELSEWHERE = {"README.md", "deployment.md"}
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


def follow(page, folder):
    """Returns what the shell prints. All blocks share it, so that a service outlives its block."""
    script = ""
    text = page.read_text().replace("127.0.0.1:8080", free_address())
    for number, (language, block) in enumerate(BLOCK.findall(text)):
        if language == "python":
            (folder / f"block{number}.py").write_text(block)
        script += block.replace("\\\n", "") if language == "sh" else f"{sys.executable} block{number}.py\n"
    while command := PLAIN_COMMAND.match(script):  # Until a line needs the shell, forking saves the imports.
        cli(*shlex.split(command[1], comments=True), cwd=folder)
        script = script[command.end() :]
    done = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}"],
        cwd=folder,
        env=user_environment(no_proxy="*"),
        capture_output=True,
        text=True,
    )
    logs = "".join(log.read_text() for log in folder.glob("*.log"))
    assert done.returncode == 0, done.stdout + done.stderr + logs
    return done.stdout


@pytest.mark.statistical
@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_commands_of_the_page_run(page, tmp_path):
    write_samples(tmp_path, 4000, 2000)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    few = tmp_path / "configs" / "homomorphic" / "data"  # Paillier is slow, so it gets few rows.
    few.mkdir(exist_ok=True)
    ids = polars.read_csv(tmp_path / "small_bureau.csv").select("customer_id").head(24)
    for name in ("small_bureau.csv", "small_bank.csv"):
        polars.read_csv(tmp_path / name).join(ids, on="customer_id").write_csv(few / name)
    follow(page, tmp_path)


@pytest.mark.statistical
def test_the_readme_leads_from_the_demos_tables_to_a_served_score(tmp_path):
    write_samples(tmp_path)
    answer = json.loads(follow(ROOT / "README.md", tmp_path).splitlines()[-1])
    text = (ROOT / "README.md").read_text()
    shown = json.loads(re.search(r"```json\n(.*?), \.\.\.}", text, re.S)[1] + "}")
    assert shown.keys() <= answer.keys() and answer["customer_id"] == shown["customer_id"]
    scores = polars.read_csv(tmp_path / "work/out/client/scores.csv").filter(
        customer_id=int(shown["customer_id"])
    )
    assert answer["found"] and answer["score"] == pytest.approx(scores["score"].item())
    for report in re.findall(r"`(\S+/\S+\.html)`", text):
        assert (tmp_path / report).exists()
