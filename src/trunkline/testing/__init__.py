"""The test kit: the controls of `serve --testing`, and the pytest plugin that uses them.

pytest imports this package in every run, so it imports nothing.
"""
