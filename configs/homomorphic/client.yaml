# A bank. The provider's config chooses the engine and the masks.
role: client
identity: {certificate: identities/client.crt, key: identities/client.key}
jobs: [join]

peers:
  provider: {role: provider, certificate: identities/provider.crt, address: "127.0.0.1:7101"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7102"}

data:
  path: data/small_bank.csv
  id: customer_id
  label: defaulted

join:
  flow: shuffled  # It shows both sides the exact number of matches, so the client must choose it too.
