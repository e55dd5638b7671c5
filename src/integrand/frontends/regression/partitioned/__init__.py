"""A regression on a table that no process holds whole, from a few passes that each return something small.

`survey` finds a small table that stands for the whole, from which the ordinary front end declares the unknowns.
`expansion` sums the rows' likelihood into a quadratic, which `likelihood` checks and hands to the rules and engines.
"""
