# It adds up the uploads, and ends with out/cloud/model.json and model.html.
role: cloud
identity: {certificate: identities/cloud.crt, key: identities/cloud.key}
listen: 127.0.0.1:7102

peers:
  owner1: {role: owner, certificate: identities/owner1.crt}
  owner2: {role: owner, certificate: identities/owner2.crt}
  owner3: {role: owner, certificate: identities/owner3.crt}
  authority: {role: authority, certificate: identities/authority.crt, address: "127.0.0.1:7101"}

aggregate:
  model: logistic  # Or least_squares, or ridge, from the same uploads.
  C: 1  # With none, the unpenalised fit that a paper usually reports.
  rounds: 1  # It takes more by itself where one is not enough. With 8, the exact optimum.
  deadline_s: 86400  # After the first upload. Then three owners are enough.
  test: {path: data/lender_test.csv, label: defaulted}
