"""A mirror's messages, between any two `Side`s. The brokers decide everything about them.

pairing    records a link on both sides, or refuses it
carrier    watches a link, and runs a `pump` for each feed that has something to carry
standing   whether a link is in step, and what a failure would strand
"""
