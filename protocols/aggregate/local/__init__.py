"""An owner's arithmetic, in the clear: from its rows to what it adds to a round's sums.

contribution    one round's sums, from the three below
likelihoods     the loss, its gradient and its Hessian
own_fit         the owner's own model, at which it expands the loss for a single upload
hessian_noise   noise for the entries that few people feed
"""
