# A bank whose lookups leave no table at the cloud. The rows go to out/bank_b/rows.parquet.
role: client
identity: {certificate: identities/bank_b.crt, key: identities/bank_b.key}
jobs: [lookup]

peers:
  provider: {role: provider, certificate: identities/provider.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

data:
  path: data/applicants.csv
  id: customer_id

lookup:
  cover: 100  # The bureau learns, for each id, a bucket of 100 to 200 of its records.
  format: parquet
