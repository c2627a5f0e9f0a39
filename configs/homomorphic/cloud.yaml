# The helper. It shuffles the provider's rows without being able to read them.
role: cloud
identity: {certificate: identities/cloud.crt, key: identities/cloud.key}
listen: 127.0.0.1:7102

peers:
  provider: {role: provider, certificate: identities/provider.crt}
  client: {role: client, certificate: identities/client.crt}
