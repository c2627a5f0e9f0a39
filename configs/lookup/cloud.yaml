# The helper. It must not collude with the bureau or a bank.
role: cloud
identity: {certificate: identities/cloud.crt, key: identities/cloud.key}
listen: 127.0.0.1:7102

peers:
  provider: {role: provider, certificate: identities/provider.crt}
  bank_a: {role: client, certificate: identities/bank_a.crt}
  bank_b: {role: client, certificate: identities/bank_b.crt}
