"""Pure cryptography: no I/O, and nothing from the runtime.

for all             randomness, block_cipher, masks; kernels (numba), intel (the `fast` extra)
ids                 curve (hashing to Curve25519, blinding, tags), x25519, bloom
sealed rows         pads (for a join), sealing (for lookups and scores)
oblivious shuffle   transfers, switches, waksman; packed_rows and lwr for the homomorphic preset
Paillier            paillier, big_numbers, slots; summing for `aggregate`
loops for `mpc`     matrices, one_hots, selections, shuffles
"""
