"""What an operator can say about a server, and the files that say it."""
