# A credit bureau that a bank joins, trains and scores with. Try it with: run-party simulate configs/predict
# Relative paths start at this folder. docs/configuration.md lists every key.
role: provider
identity: {certificate: identities/provider.crt, key: identities/provider.key}
listen: 127.0.0.1:7101

peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}
  bank_a: {role: client, certificate: identities/bank_a.crt}

# A join hides which ids the bureau holds, and a score does not, so predict is a grant of its own.
# It goes on working if the other two are withdrawn.
policy:
  bank_a:
    join: {sessions: 100, ids: 1000000, per: month}
    train: {sessions: 100, per: month}
    predict: {sessions: 5000, ids: 100000, per: month, reasons: 2}  # Reasons tell more than a score.

data:
  path: data/bureau.csv
  id: customer_id
