# The helper. It must not collude with the bank or either vendor.
role: cloud
identity: {certificate: identities/cloud.crt, key: identities/cloud.key}
listen: 127.0.0.1:7103

peers:
  bureau: {role: provider, certificate: identities/bureau.crt}
  telco: {role: provider, certificate: identities/telco.crt}
  bank: {role: client, certificate: identities/bank.crt}
