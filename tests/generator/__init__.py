"""Seeded programs that cross what Csmith never does, each built one way and run before and after hotcold.

A seed chooses a `toolchain`, then a `program` that it can build, whose bodies come from `statements` and
`interpreter`. `trial` runs it.
"""
