# It deals the keys, and must not collude with the cloud. Try it with: run-party simulate configs/aggregate
role: authority
identity: {certificate: identities/authority.crt, key: identities/authority.key}
listen: 127.0.0.1:7101

# Each owner listed here has a seat in the job.
peers:
  owner1: {role: owner, certificate: identities/owner1.crt}
  owner2: {role: owner, certificate: identities/owner2.crt}
  owner3: {role: owner, certificate: identities/owner3.crt}
  cloud: {role: cloud, certificate: identities/cloud.crt}

aggregate:
  job: first  # Another name starts another job, with fresh keys.
  wait_s: 60  # How long the owners that are here wait for one more, before the bounds are fixed.
