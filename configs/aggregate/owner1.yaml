# One of three lenders whose tables have the same columns. It uploads its sums, and ends.
role: owner
identity: {certificate: identities/owner1.crt, key: identities/owner1.key}
jobs: [aggregate]

peers:
  authority: {role: authority, certificate: identities/authority.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

# Every column but the label is a feature.
data:
  path: data/lender_1.csv
  label: defaulted
