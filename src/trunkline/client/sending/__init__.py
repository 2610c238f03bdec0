"""Sending to several namespaces: to all (`active`), or to one at a time (`passive`).

`multi` has what the two share.
"""
