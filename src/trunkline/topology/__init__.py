"""A namespace's entities as files declare them, and the plan that gets them there. No I/O.

declarations         a file once read, whatever its format: a manifest
definitions          a namespace as it is: a topology
planning             what a manifest would change in a topology. Start reading here
diff                 a plan as text
toml, emulator_json  reading and writing each format. Templates have a package of their own
fields, documents    the tables that all formats share: reading them, and writing them
leniency             passing over what Microsoft's readers pass over
wire                 a topology and a plan, between `trunkline apply` and a server

`fields` and the modules that read with it import pydantic, which is slow.
"""
