"""The sealed flow: the cloud keeps the provider's rows under pads, and picks the matching slots."""
