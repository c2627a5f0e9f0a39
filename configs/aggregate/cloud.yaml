# It adds up the uploads, and ends with out/cloud/model.json.
role: cloud
identity: {certificate: identities/cloud.crt, key: identities/cloud.key}
listen: 127.0.0.1:7102

peers:
  owner1: {role: owner, certificate: identities/owner1.crt}
  owner2: {role: owner, certificate: identities/owner2.crt}
  owner3: {role: owner, certificate: identities/owner3.crt}
  authority: {role: authority, certificate: identities/authority.crt, address: "127.0.0.1:7101"}

aggregate:
  model: logistic  # Or linear, or ridge, from the same uploads.
  rounds: 1  # With 8, the owners stay online and the model is the exact optimum.
  deadline_s: 86400  # After the first upload. Then three owners are enough.
  test: {path: data/lender_test.csv, label: defaulted}
