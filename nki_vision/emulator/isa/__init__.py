"""The instructions of `nki.isa`: the rules, the price and the arithmetic of each."""
