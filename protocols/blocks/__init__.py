"""Sub-protocols and stored structures that several jobs share.

a party's own table   sources, checking, id_notices; published/ for a provider's stored copy
sub-protocols         oprf, shuffle/, paillier_keys
sealed tables         sealed/, locks
a stored join         shares, marks, segments, segment_settings
"""
