"""What an operator does to stored messages: search, count, purge, redrive, and break locks."""
