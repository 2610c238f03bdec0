"""The `trunkline` command. The server that `serve` runs is in `trunkline.server`.

main         the entry point, and the table of commands; `app` gives them to Typer
quick_serve  reads a plain `serve` line without Typer
commands/    a module for each command, and the options that they share
target       the namespace that a command acts on
display      tables, JSON and questions
"""
