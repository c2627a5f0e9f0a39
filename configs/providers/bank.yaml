# A bank that buys from two vendors. Try it with: run-party simulate configs/providers
role: client
identity: {certificate: identities/bank.crt, key: identities/bank.key}
jobs: [join]

# Every provider listed here takes part. In messages they are provider1 and provider2, in this order.
peers:
  bureau: {role: provider, certificate: identities/bureau.crt, address: "127.0.0.1:7101"}
  telco: {role: provider, certificate: identities/telco.crt, address: "127.0.0.1:7102"}
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7103"}

data:
  path: data/bank_c.csv
  id: customer_id
  label: defaulted
  by_provider:
    telco: {id: phone}  # A customer with no phone number has no record there.
