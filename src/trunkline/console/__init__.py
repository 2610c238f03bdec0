"""The web console, and the JSON API behind it, which the operator's commands use too."""
