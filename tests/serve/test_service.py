"""`serve`, called with curl and with a generated client; and what `promote` does to it."""

import contextlib
import importlib
import json
import re
import secrets
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import polars as pl
import pytest

from protocols.models import model, registry
from protocols.models.model import ModelHalf
from protocols.predict.api import Scorer
from protocols.serve import bodies
from protocols.trials.samples import write_samples
from run_party import CATALOG
from runtime.store.store import Store, new_token
from tests.support.hosts import Hosts, editing, free_address, wait_for
from tests.support.joins import init
from tests.support.serving import curl, metrics_of, start_serving

ID = "customer_id"


def table(hosts, name):
    return pl.read_csv(hosts.folder / f"{name}.csv", schema_overrides={ID: pl.String})


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """A provider and a cloud that run, and a client that has trained one model and scored with it."""
    folder = tmp_path_factory.mktemp("serve")
    write_samples(folder, 1200, 1500)
    files = {"--provider": "bureau", "--client": "bank_a", "--score": "applicants"}
    words = [word for option, name in files.items() for word in (option, folder / f"{name}.csv")]
    init("predict", folder, *words, "--id", "customer_id", "--label", "defaulted", "--kind", "regression")
    with editing(folder / "provider.yaml") as provider, editing(folder / "client.yaml") as client:
        provider["privacy"] = client["privacy"] = {"epsilon": "exact"}
        provider["policy"]["client"]["lookup"] = {}
        provider["lookup"] = {"columns": {"client": ["region", "balance"]}}
    with Hosts(folder) as running:
        running.start("cloud"), running.start("provider")
        running.run("client")
        yield running


@pytest.fixture(scope="module")
def address(hosts):
    return start_serving(hosts, "--set", "jobs=[predict, lookup]", "--timeout", "60")


@pytest.fixture(scope="module")
def applicants(hosts):
    """Those whom the provider holds come first."""
    rows = table(hosts, "applicants")
    return rows.sort(~pl.col(ID).is_in(table(hosts, "bureau")[ID].implode())).to_dicts()


def assert_described(address, path, reply):
    document = curl(f"{address}/openapi.json").json
    [operation] = document["paths"][path].values()
    schema = operation["responses"][str(reply.status)]["content"]["application/json"]["schema"]
    jsonschema.validate(reply.json, schema | {"components": document["components"]})


def test_scores_are_those_of_the_job_and_of_plain_text(hosts, address):
    rows, written = table(hosts, "applicants"), table(hosts, "out/client/scores")
    reply = curl(f"{address}/score", rows.to_dicts())
    assert_described(address, "/score", reply)
    served = pl.DataFrame(reply.json, infer_schema_length=None)
    assert served.columns == written.columns and served[ID].equals(rows[ID])
    assert served["found"].equals(written["found"]) and 0 < served["found"].sum() < len(rows)
    for name in ("score", "fallback_score"):
        np.testing.assert_allclose(served[name].to_numpy(), written[name].to_numpy(), atol=1e-12)

    both, logit = rows.join(table(hosts, "bureau"), on=ID, how="left", maintain_order="left"), 0
    both = both.to_dummies(["region", "employment"], separator="=")
    whole = (both["months_on_file"].is_not_null()).to_numpy()
    for side in ("provider", "client"):
        half = json.loads((hosts.folder / "out" / side / "model.json").read_text())
        logit += half["intercept"] + sum(
            both[name].to_numpy() * own for name, own in half["coefficients"].items() if name in both
        )
    np.testing.assert_allclose(served["score"].to_numpy()[whole], 1 / (1 + np.exp(-logit[whole])), atol=1e-9)

    with ThreadPoolExecutor(8) as pool:
        singles = list(pool.map(lambda row: curl(f"{address}/score", row).json, rows.head(16).to_dicts()))
    assert singles == [pytest.approx(own) for own in reply.json[:16]]
    assert curl(f"{address}/score", []) == (200, "[]")


def test_a_lookup_gives_the_granted_columns_and_the_misses(hosts, address, applicants):
    held, lacking = applicants[0], applicants[-1]
    reply = curl(f"{address}/lookup", [lacking, {"Customer ID": int(held[ID])}])
    assert_described(address, "/lookup", reply)
    [row], [plain] = reply.json["rows"], table(hosts, "bureau").filter(**{ID: held[ID]}).to_dicts()
    assert row.keys() == {ID, "balance", "region"}
    assert (str(row[ID]), float(row["balance"]), row["region"]) == (
        held[ID],
        plain["balance"],
        plain["region"],
    )
    assert reply.json["misses"] == [{ID: lacking[ID]}]


def test_a_lookup_goes_by_the_id_that_the_provider_knows(hosts, applicants):
    settings = "data.id=account", "data.id_width={account: 30}", f"data.by_provider.provider.id={ID}"
    address = start_serving(
        hosts, *(word for own in settings for word in ("--set", own)), "--timeout", "60", name="keyed"
    )
    held, other = applicants[0][ID], applicants[1][ID]
    reply = curl(f"{address}/lookup", {"account": other, ID: held}).json
    assert [str(row[ID]) for row in reply["rows"]] == [held]
    assert curl(f"{address}/openapi.json").json["components"]["schemas"]["Key"]["required"] == [ID]
    assert hosts.stop("keyed") == 0


def test_a_generated_client_scores_and_looks_up(address, applicants, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_text(curl(f"{address}/openapi.json").text)
    (tmp_path / "generator.json").write_text('{"post_hooks": []}')
    options = "--path openapi.json --config generator.json --meta none --fail-on-warning --output-path loans"
    subprocess.run(
        [sys.executable, "-m", "openapi_python_client", "generate", *options.split()],
        cwd=tmp_path,
        check=True,
    )
    monkeypatch.syspath_prepend(tmp_path)
    loans, models, score, lookup, health = (
        importlib.import_module(f"loans{name}")
        for name in ("", ".models", ".api.default.score", ".api.default.lookup", ".api.default.health")
    )
    with loans.Client(f"http://{address}", httpx_args={"trust_env": False}) as client:
        held, lacking = models.Applicant(**applicants[0]), models.Applicant(**applicants[-1])
        assert (
            score.sync(client=client, body=held).score
            == curl(f"{address}/score", applicants[0]).json["score"]
        )
        assert [own.found for own in score.sync(client=client, body=[held, lacking])] == [True, False]
        assert lookup.sync(client=client, body=models.Key(held.customer_id)).rows[0].region
        assert health.sync(client=client).status == "ok"
        held.age = "old"
        assert score.sync(client=client, body=held).field == "age"


SECRET = "4711secret"


@pytest.mark.parametrize(
    ("path", "change", "field"),
    [
        ("/score", {"age": SECRET}, "age"),
        ("/score", {"age": 1e300}, "age"),
        ("/score", {"age": 10**400}, "age"),
        ("/score", {"age": ...}, "age"),
        ("/score", {"employment": [SECRET]}, "employment"),
        ("/score", {"employment": "\ud800"}, "employment"),
        ("/score", {"employment": SECRET * 101}, "employment"),
        ("/score", {SECRET * 101: 1}, None),
        ("/score", {ID: 1.2345678901234567e17}, ID),
        ("/lookup", {ID: ...}, ID),
        ("/lookup", {ID: {"a": SECRET}}, ID),
        ("/lookup", {ID: 1.2345678901234567e17}, ID),
    ],
)
def test_a_bad_record_is_named_by_place_and_field(address, applicants, path, change, field):
    bad = {name: value for name, value in (applicants[1] | change).items() if value is not ...}
    reply = curl(address + path, [applicants[0] | {"ignored": [1], "note": "x" * 2000}, bad])
    assert (reply.status, reply.json["index"], reply.json.get("field")) == (422, 1, field)
    assert SECRET not in reply.text


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b'{"age": 1', [], 400, "line 1, column 10"),
        (b"\xff", [], 400, "UTF-8"),
        (b"[" * 1_000_000, [], 400, "nested"),
        (b"[1]", [], 422, "JSON object"),
        (b'{"age": 1, "age": 2}', [], 422, "twice"),
        ([{}] * (bodies.MAX_RECORDS + 1), [], 413, "10,000 records"),
        (b" " * (bodies.MAX_BYTES + 1), [], 413, "4,194,304 bytes"),
        (b" " * (bodies.MAX_BYTES + 1), ["Transfer-Encoding: chunked"], 413, "4,194,304 bytes"),
        ([], ["Content-Type: text/plain"], 415, "application/json"),
        ([], ["Content-Encoding: gzip"], 415, "compression"),
        ([], ["Origin: null"], 403, "web pages"),
        (None, ["Sec-Fetch-Site: cross-site"], 403, "web pages"),
        (None, ["Host: 127.0.0.1.example"], 403, "Host"),
        (None, ["Host: localhost:80"], 405, "POST"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_cause(address, body, headers, status, words):
    reply = curl(f"{address}/score", body, headers=headers)
    assert reply.status == status and words in reply.json["error"]


def test_metrics_show_drift_and_neither_they_nor_the_log_hold_data(hosts, address, applicants):
    before = metrics_of(address)
    shifted = [own | {"age": 75, "employment": SECRET} for own in applicants] * 20
    assert curl(f"{address}/score", shifted).status == 200
    assert curl(f"{address}/{applicants[0][ID]}").status == 404
    with socket.create_connection(address.split(":")) as raw:
        raw.sendall(f"{SECRET} / HTTP/9\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    after = metrics_of(address)
    for key in (("scored_total",), ("unseen_total", "employment")):
        assert after[key] - before.get(key, 0) == len(shifted)
    assert after["psi", "age", "column", "1h"] > 1 > after["psi", "income", "column", "1h"]
    assert after["psi", "", "score", "24h"] >= 0 and 0.5 < after["hit_rate", "provider", "all"] < 1
    assert after["requests_total", "other", "404"] == 1
    for text in (curl(f"{address}/metrics").text, hosts.log("serve")):
        assert SECRET not in text and applicants[0][ID] not in text


def test_other_hosts_need_tls_and_a_token(hosts, applicants):
    files = {name: hosts.folder / f"serve.{name}" for name in ("certificate", "key", "token-file")}
    tls, tokens = (
        ["--certificate", files["certificate"], "--key", files["key"]],
        ["--token-file", files["token-file"]],
    )

    def renew(path=files["certificate"]):
        make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=scores -addext subjectAltName=DNS:scores"
        subprocess.run(
            [*make.split(), "-out", path, "-keyout", files["key"]], check=True, capture_output=True
        )
        files["token-file"].write_text((token := secrets.token_hex(16)) + "\n")
        return token

    def refusal(*options):
        return hosts.run("client", command="serve", arguments=options, status=2).stderr

    files["token-file"].write_text("short")
    assert "at least 32" in refusal("--listen", free_address(), *tokens)
    token = renew()
    for options in (tls, tokens):
        assert "needs TLS and a token" in refusal("--listen", "0.0.0.0:1", *options)
    host, port = start_serving(hosts, *tls, *tokens, "--timeout", "60", name="guarded").split(":")

    def call(path, body, token):
        options = "--cacert", files["certificate"], "--resolve", f"scores:{port}:{host}"
        return curl(
            f"https://scores:{port}{path}", body, *options, headers=[f"Authorization: Bearer {token}"]
        )

    assert call("/score", applicants[0], token).json["found"]
    for path, body in (
        ("/score", applicants[0]),
        ("/lookup", []),
        ("/metrics", None),
        ("/openapi.json", None),
    ):
        assert call(path, body, token[:-1]).status == 401
    assert call("/health", None, "").json == {"status": "ok"} and "model" in call("/health", None, token).json

    new = renew()
    hosts.processes["guarded"].send_signal(signal.SIGHUP)
    hosts.wait_until("guarded", "read the tokens and the certificate again")
    assert [call("/lookup", applicants[0], own).status for own in (token, new)] == [401, 200]
    assert hosts.stop("guarded") == 0 and token not in hosts.log("guarded")


def test_a_provider_that_hangs_or_dies_shows_and_a_crash_gives_no_quota_back(hosts, address, applicants):
    def ids_left():
        line = next(
            own
            for own in hosts.run("provider", command="status").stdout.splitlines()
            if "client  predict" in own
        )
        return int(line.split(", ")[1].split()[0].replace(",", ""))

    def settled():
        """With no link open, nothing is charged ahead."""
        hosts.stop("provider")
        left = ids_left()
        hosts.start("provider")
        return left

    hasty = start_serving(hosts, "--timeout", "0.2", "--set", "limits.silence_s=600", name="hasty")
    hosts.processes["provider"].send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: curl(f"{hasty}/health").status == 503, "health, with no request to show it")
        late = curl(f"{hasty}/score", applicants[0])
    finally:
        hosts.processes["provider"].send_signal(signal.SIGCONT)
    wait_for(lambda: curl(f"{hasty}/health").status == 200, "health again")
    assert late.status == 504 and hosts.stop("hasty") == 0

    before = settled()
    wait_for(lambda: curl(f"{address}/score", applicants[0] | {ID: None}).status == 200, "the link")
    answered = sum(curl(f"{address}/score", own).status == 200 for own in applicants[:60])
    hosts.stop("provider", signal.SIGKILL)
    assert answered and before - 1000 - 60 <= ids_left() <= before - answered

    down = curl(f"{address}/score", applicants[0])
    assert_described(address, "/score", down)
    answer = down.json["answer"]
    assert (down.status, answer["score"], answer["found"], answer["unavailable"]) == (
        503,
        None,
        None,
        "provider",
    )
    assert 0 < answer["fallback_score"] < 1 and curl(f"{address}/lookup", applicants[0]).status == 503
    health = curl(f"{address}/health")
    assert (health.status, health.json["providers"]["score"]) == (503, {"provider": "down"})
    assert metrics_of(address)["provider_up", "provider", "score"] == 0
    hosts.start("provider")
    wait_for(
        lambda: curl(f"{address}/health").json["status"] == "ok", "health, with no request to bring it back"
    )


def test_its_links_are_not_dropped_as_idle(hosts, address, applicants):
    def idle():
        return [own for own in hosts.events("provider", "step ended") if "idle" in (own["error"] or "")]

    hosts.stop("provider"), hosts.start("provider", "limits.idle_s=2")
    hosts.wait_until("provider", "published")
    for path in ("score", "lookup"):
        assert curl(f"{address}/{path}", applicants[0]).status == 200
    with Scorer(hosts.config("client"), CATALOG):
        assert not any(own.get("ids") for own in wait_for(idle, "a link that was opened later to be dropped"))
    hosts.stop("provider"), hosts.start("provider")
    hosts.wait_until("provider", "published")


def test_a_request_in_progress_is_answered_before_it_stops(hosts, applicants):
    address = start_serving(hosts, "--timeout", "60", name="stopping")
    body = json.dumps(applicants[0])
    head = f"POST /score HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n"
    with socket.create_connection(address.split(":")) as raw, raw.makefile("rb") as replies:
        raw.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b"100 Continue" in replies.readline()
        hosts.processes["stopping"].send_signal(signal.SIGTERM)
        hosts.wait_until("stopping", "stopping")
        raw.sendall(body.encode())
        assert b'"found":true' in replies.read()
    assert hosts.processes["stopping"].wait() == 0


def command(hosts, name, *arguments, party="client", status=0):
    done = hosts.run(party, command=name, arguments=arguments, status=status)
    return done.stdout + done.stderr


def train(hosts, *settings):
    hosts.run("client", "jobs=[train]", *settings)
    return hosts.report("client")["steps"]["train"]


def as_if_trained_again(hosts, model_id):
    copy_id = new_token()
    for side, partner in (("provider", "client"), ("client", "provider")):
        with contextlib.closing(Store(hosts.folder / "state" / side, None)) as store:
            half = ModelHalf.load(store, partner, model_id).model_copy(update={"id": copy_id})
            model.shelf(store, partner).make_current(half.save(store, partner))
            name = side == "client" and registry.add(store, half, "small")
    return {"model": copy_id, "name": name}


def test_only_promote_and_rollback_change_what_scores(hosts, address, applicants):
    """It comes last, since it changes the model and stops the provider."""

    def wait_until_served(model_id):
        def served():
            reply = curl(f"{address}/score", record)
            assert reply.status == 200  # Also while it changes over.
            return reply.json["model"] == model_id

        wait_for(served, "the promoted model")

    def tables():
        return {path.name for path in (hosts.folder / "state/client/items/scores/provider").iterdir()}

    record = applicants[0]
    first = hosts.report("client")["steps"]["train"]
    assert "no earlier model" in command(hosts, "rollback", status=2)
    narrow = "train.columns=[age, utilisation, enquiries]"
    second = train(hosts, narrow, "train.name=small")
    assert (first["name"], second["name"]) == ("logistic-1", "small")
    assert "logistic-1 stays in production" in second["result"]
    with Scorer(hosts.config("client"), CATALOG) as scorer:
        before = scorer.score(record)
        assert before == pytest.approx(curl(f"{address}/score", record).json["score"])
        assert "small is in production, in place of logistic-1" in command(hosts, "promote", "small")
        wait_until_served(second["model"])
        assert scorer.score(record) == before != curl(f"{address}/score", record).json["score"]
    assert curl(f"{address}/openapi.json").json["components"]["schemas"]["Applicant"]["required"] == [
        "customer_id",
        "age",
    ]

    promoted_tables = tables()
    for _ in range(3):
        last = as_if_trained_again(hosts, second["model"])
        Scorer(hosts.config("client"), CATALOG, [f"predict.model={last['name']}"]).close()
    assert last["name"] == "small-4" and promoted_tables < tables()
    status = command(hosts, "status")
    assert re.search(rf"{second['model']} .* UTC .* small  logistic  AUC 0\.\d+ .* in production", status)
    assert re.search(r"logistic-1 .* kept for rollback", status)
    assert "is kept for rollback" in command(hosts, "remove", "logistic-1", status=2)
    assert "is in production" in command(hosts, "remove", second["model"], party="provider", status=2)
    command(hosts, "remove", "small-2")
    assert "no model small-2" in command(hosts, "promote", "small-2", status=2)
    command(hosts, "remove", last["model"], party="provider")
    assert "Production is unchanged" in command(hosts, "promote", "small-4", status=1)

    # The provider has kept both tables, and so seals them anew with its data.
    command(hosts, "publish", "--full", party="provider")
    assert "logistic-1 is in production" in command(hosts, "rollback")
    wait_until_served(first["model"])
    assert curl(f"{address}/score", record).json["score"] == pytest.approx(before)
    hosts.stop("serve"), hosts.stop("provider")
    audit = map(json.loads, (hosts.folder / "state/provider/audit.jsonl").read_text().splitlines())
    assert sum(own.get("sealed_rows", 0) for own in audit if own.get("model") == first["model"]) == 1200
    assert "no earlier model" in command(hosts, "rollback", status=2)
    assert "cannot be reached" in command(hosts, "promote", "small", status=1)
