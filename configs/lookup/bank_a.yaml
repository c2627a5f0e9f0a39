# A bank that looks up its applicants. The rows go to out/bank_a/rows.csv.
role: client
identity: {certificate: identities/bank_a.crt, key: identities/bank_a.key}
jobs: [lookup]

peers:
  provider: {role: provider, certificate: identities/provider.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

# Only the id column is read.
data:
  path: data/applicants.csv
  id: customer_id

lookup:
  cover: all  # The bureau learns only the number of ids.
