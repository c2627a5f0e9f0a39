# The homomorphic preset, on small tables. Try it with: run-party simulate configs/homomorphic
role: provider
identity: {certificate: identities/provider.crt, key: identities/provider.key}
listen: 127.0.0.1:7101

peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}
  client: {role: client, certificate: identities/client.crt}

policy:
  client:
    join: {sessions: 100, ids: 100000, per: month}

data:
  path: data/small_bureau.csv
  id: customer_id

# Each of the three works without the others. docs/homomorphic.md says when each pays.
join:
  shuffle: paillier  # Features and labels travel encrypted, under 3072-bit keys.
  mask: lwr  # A match's correction has one size, whatever the number of columns.
  candidate_filter: client  # A client that compares its batches can then find out whether an id is held.
