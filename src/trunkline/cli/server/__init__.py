"""A server, put together from the other packages."""
