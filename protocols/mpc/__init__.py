"""Fixed-point arithmetic on additive shares, between the sides and a dealer.

A computation is one function that all parties run, each with its own `Engine`. A shared value is an array of
integers at each party, and the arrays add up to it. The dealer's never depends on the data.

engine      what talks or draws randomness
fixed       shared numbers: input, sums, products, truncation, opening
comparing   shared bits: comparison, selection, clamping, median, maximum
tables      a public table's entries at places that nobody knows
curves      the sigmoid and other functions from a lookup table; histograms
bins        the 0/1 matrix of shared bins, and sums by bin
digits      the same matrix as a product of two small ones, for a few sums or lookups
noising     noise for differential privacy
shuffling   opening values to the client in an order that it does not know
choosing    the place of a maximum, a secret test of a column, a secret entry of a table
inverse     matrix inversion
wide        numbers of 2,048 bits, for results that 64 cannot hold
wire        the messages, and running a computation in a session
"""
