"""How good a model and its client-only baseline are on the held-out rows, whatever their kind.

scores        what a fitted model leaves in shares
substituting  in shares: the scores without each of several providers
measuring     in shares: sums by score, which are opened to the client with noise or in groups of rows
estimates     in the clear: metrics and their intervals from those sums
"""
