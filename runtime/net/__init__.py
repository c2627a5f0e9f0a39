"""Links between parties: TLS, pinned certificates, frames, and the life of a session's links."""
