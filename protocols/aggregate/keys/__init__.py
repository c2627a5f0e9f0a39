"""The authority's part: which job the owners are in, its schema, and its keys.

roll_call          gathers the owners that run at about the same time
schema_agreement   one schema from their profiles, and who vouches for whose small groups
owner_keys         each owner's key, and the one set of owners whose sum gets a key
"""
