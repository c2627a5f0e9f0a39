"""Fixed-point arithmetic on additive shares, between two sides and a dealer.

A computation is one function that all three parties run, each with its own `Engine`. A shared value is an
array of words at each party, and the three arrays add up to it. Sums and public multiples are numpy's own.
The dealer's array never depends on the data: it starts at zero and gathers products of masks.

engine      openings, dealt shares, products, truncation
comparing   comparison, selection, clamping, median, maximum
curves      the sigmoid and other functions from a table; histograms
inverse     matrix inversion
wide        integers of 2,048 bits, for results that no word can hold
wire        the messages, and running a computation in a session
"""
