"""What an operator does to stored messages. `routing.scan` sends the commands.

scanning       goes through one chunk of a partition, to show, count or delete
redriving      returns dead letters, and what was set aside
kept_choice    which kept messages a scan takes
replaying      sends kept messages again
measuring      reads the gauges
duplicate_ids  tells what duplicate detection would drop
"""
