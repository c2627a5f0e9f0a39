# A credit bureau. Its policy, ledger and publishing days are its own.
role: provider
identity: {certificate: identities/bureau.crt, key: identities/bureau.key}
listen: 127.0.0.1:7101

peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7103"}
  bank: {role: client, certificate: identities/bank.crt}
  # It agrees to serve beside the telco, and beside no other provider. It never dials it.
  telco: {role: provider, certificate: identities/telco.crt}

policy:
  bank:
    join: {sessions: 100, ids: 1000000, per: month}

data:
  path: data/bureau.csv
  id: customer_id
