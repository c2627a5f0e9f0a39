# A bank that goes from its loan book to scored applicants, in out/bank_a/scores.csv.
role: client
identity: {certificate: identities/bank_a.crt, key: identities/bank_a.key}
jobs: [join, train, predict]  # Later, [predict] alone uses the stored model, and needs no cloud.

peers:
  provider: {role: provider, certificate: identities/provider.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

# Past loans, with their outcome.
data:
  path: data/bank_a.csv
  id: customer_id
  label: defaulted

train:
  holdout: 0.2

# New applicants: the same id and columns, and no label.
predict:
  path: data/applicants.csv
