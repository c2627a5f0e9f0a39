"""Boosted oblivious trees. A tree has one split for each level, and uses one owner's columns.

plan       the public facts: how many trees, how deep, and how much noise
boosting   the loop, and all that an owner does in the clear: its candidate splits and its leaves
shared     the rows of a join, in shares
clear      the client's own rows, for its baseline
forest     an owner's trees, as they are stored and scored
xgboost    the same in XGBoost's JSON
"""

MOST_TREES, MOST_DEPTH = 500, 6
