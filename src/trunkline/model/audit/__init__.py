"""The audit trail: who changed what, and who asked for which operation.

records   what a record says
changes   the records of a change to the catalogue, which commit with it
trail     the records of other operations; and reading, logging and forgetting them all
"""
