"""The cluster of deploy/two-sites, with the real programs, on three machines in namespaces.

trial     what is done to it, and what must hold. The how-to's test in `docs/` runs this
machines  the machines, and the network between them
ledger    Microsoft's SDK at work through both sites, and what was confirmed to it
"""
