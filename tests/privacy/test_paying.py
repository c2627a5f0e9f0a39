"""A budget is never refunded, so nobody pays for a session that a service has no room for."""

from protocols.trials.samples import write_samples
from tests.support.hosts import Hosts, editing
from tests.support.joins import init


def test_a_refusal_by_the_cloud_costs_no_side_its_budget_or_its_quota(tmp_path):
    def spent():
        statuses = (hosts.run(side, command="status").stdout for side in ("provider", "client"))
        lines = [line for status in statuses for line in status.splitlines()]
        return [line for line in lines if "this month" in line or " sessions, " in line]

    write_samples(tmp_path, 1500, 1500)
    files = "--provider", tmp_path / "bureau.csv", "--client", tmp_path / "bank_a.csv"
    init("train", tmp_path, *files, "--id", "customer_id", "--label", "defaulted", exact=False)
    with editing(tmp_path / "provider.yaml") as provider:
        provider["policy"]["client"] |= {"profile": {}, "overlap": {}}
    with Hosts(tmp_path) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.run("client", "jobs=[join]")
        with editing(hosts.config("cloud")) as cloud:
            cloud["limits"] = {"memory_mb": 1}
        hosts.run("cloud", command="publish")
        before = spent()
        for job in ("train", "profile", "overlap"):
            said = hosts.run("client", f"jobs=[{job}]", status=1).stderr
            assert "the cloud refused" in said and "limits.memory_mb" in said
        with editing(hosts.config("provider")) as provider:
            provider["join"] = {"flow": "shuffled"}
        hosts.run("provider", command="publish")
        assert (
            "the cloud refused" in hosts.run("client", "jobs=[join]", "join.flow=shuffled", status=1).stderr
        )
        assert spent() == before and len(before) == 6
