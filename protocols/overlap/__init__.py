"""A client learns how many of its ids a provider holds. This is the example for adding a job."""

from protocols import plans
from protocols.overlap.settings import OverlapSettings
from protocols.privacy.settings import PrivacySettings
from protocols.tables.settings import DataSettings
from runtime.job import Job

JOB = Job(
    name="overlap",
    summary="The number of ids that a client and a provider have in common",
    package=__name__,
    roles={
        "provider": [DataSettings, OverlapSettings, PrivacySettings],
        "client": [DataSettings, PrivacySettings],
        "cloud": [],
    },
    inputs=plans.two_tables,
    plan=lambda arguments: plans.three_parties(arguments, ["overlap"], provider={"overlap": {}}, client={}),
    worker_modules=["protocols.crypto.curve"],
)
