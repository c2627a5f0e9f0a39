"""An owner's way from its table to rows that may be summed without showing anybody.

own_table      reads the table, describes it to the authority, and applies the next two
small_groups   no level, flag or value with under ten rows
leverage       no few rows with a combination of the columns to themselves
vouching       the columns in which this owner's rows can hide other owners' small groups
rows           what is left, in blocks
history        the rows of earlier jobs, and the rule on taking part again
change         whether the difference from one of them would show anybody
"""
