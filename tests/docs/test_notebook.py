"""The notebook runs in a real kernel, and its scorecard is right."""

import html
import json

import nbformat
import polars
import pytest
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

import blindjoin
from tests.support.commands import ROOT, user_environment


@pytest.mark.statistical
def test_two_frames_become_a_profile_and_a_scorecard(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "scorecard.ipynb", 4)
    places = dict.fromkeys(("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path))
    NotebookClient(notebook, timeout=200).execute(env=user_environment(**places), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [html.unescape(output.data["text/html"]) for output in outputs if "data" in output]
    profile, model = (own for own in shown if own.startswith("<iframe sandbox"))
    assert "late_payments" in profile and "<svg" in model and "Scorecard" in model
    assert sum('class="dataframe"' in own for own in shown) == 5

    [folder] = tmp_path.glob("*/card")
    profile = blindjoin.open_profile(folder.with_name("trial"))
    assert profile.columns["iv"].to_list() == [own["iv"] for own in profile.document["columns"]]
    assert {"student", "retired"} < {
        *profile.bins.filter(name="employment")["label"]
    } and profile.segments.is_empty()
    assert json.loads((folder / "out/client/model.json").read_text())["kind"] == "scorecard"
    scores = polars.read_csv(folder / "out/client/scores.csv")
    bureau = polars.read_csv(folder.parent / "bureau.csv")
    assert scores["found"].equals(scores["customer_id"].is_in(bureau["customer_id"].implode()))
    known = scores.filter("found").join(polars.read_csv(folder.parent / "bank_a.csv"), on="customer_id")
    assert roc_auc_score(known["defaulted"], known["score"]) > 0.68
