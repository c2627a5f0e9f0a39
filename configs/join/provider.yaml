# A credit bureau that serves two banks. Try it with: run-party simulate configs/join
# Relative paths start at this folder. docs/configuration.md lists every key.
role: provider
identity: {certificate: identities/provider.crt, key: identities/provider.key}
listen: 127.0.0.1:7101

# A peer is known by its certificate, and may play only the role given here.
peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}
  bank_a: {role: client, certificate: identities/bank_a.crt}
  bank_b: {role: client, certificate: identities/bank_b.crt}

# What is not granted is refused. The number of matches is an output, and quotas bound probing with it.
policy:
  bank_a:
    join: {sessions: 100, ids: 1000000, per: month}
  bank_b:
    join: {sessions: 20, ids: 100000, per: day}

# Every column but the id is a feature.
data:
  path: data/bureau.csv
  id: customer_id

join:
  min_matches: 10  # With fewer, both sides are told only that.
