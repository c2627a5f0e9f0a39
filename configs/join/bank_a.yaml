# A bank. It only dials out, runs its jobs and exits. Its shares go to state/bank_a.
role: client
identity: {certificate: identities/bank_a.crt, key: identities/bank_a.key}
jobs: [join]

peers:
  provider: {role: provider, certificate: identities/provider.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

# Its own features and its label end up in shares too.
data:
  path: data/bank_a.csv
  id: customer_id
  label: defaulted
