"""What an operator can say about a server. Each module imports only those below it.

file          reading a `--config` or `--emulator` file. `trunkline.topology` reads their entities
toml          the `[server]` table
declarations  a file once read, and how a start applies it
settings      the server's own settings, from flags or from a file
"""
