# A credit bureau whose records two banks look up. Try it with: run-party simulate configs/lookup
# Relative paths start at this folder. docs/configuration.md lists every key.
role: provider
identity: {certificate: identities/provider.crt, key: identities/provider.key}
listen: 127.0.0.1:7101

peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}
  bank_a: {role: client, certificate: identities/bank_a.crt}
  bank_b: {role: client, certificate: identities/bank_b.crt}

# The bureau never learns whom a bank looks up, so the quota is its only bound on what a bank reads.
policy:
  bank_a:
    lookup: {sessions: 1000, ids: 100000, per: month}
  bank_b:
    lookup: {sessions: 100, ids: 20000, per: day}

data:
  path: data/bureau.csv
  id: customer_id

# What each bank may see beside the id. Each distinct list is sealed under a key of its own.
lookup:
  columns:
    bank_a: all
    bank_b: [region, late_payments]
