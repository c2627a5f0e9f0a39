# A telephone company, which knows people by their number.
role: provider
identity: {certificate: identities/telco.crt, key: identities/telco.key}
listen: 127.0.0.1:7102

peers:
  cloud: {role: cloud, certificate: identities/cloud.crt, address: "127.0.0.1:7103"}
  bank: {role: client, certificate: identities/bank.crt}
  bureau: {role: provider, certificate: identities/bureau.crt}

policy:
  bank:
    join: {sessions: 20, ids: 200000, per: month}

data:
  path: data/telco.csv
  id: subscriber

join:
  min_matches: 100  # Of its own matches, whatever the bureau holds.
