"""The cloud's part: from the uploads to the model.

collection   the stored job and its uploads
trainer      the task that freezes the set of owners, decrypts each round, and publishes
outcome      what the sums so far give: a model, another round, or both
rounds       the gauge of a single upload, and Newton's steps after it
solver       the linear algebra on standardised columns
inference    coefficients in their own units, with standard errors and tests
metrics      how the model does on a test table
"""
