"""A namespace in PostgreSQL, on one server or several.

store       a message store, with `rows` for its arguments and `heads` to skip dead rows
leases      which node owns which store
catalogue   the entities and keys; `trail` has the audit records in the same schema
payloads    large bodies, if they have no other store; `payload_space` frees them
standby     whether commits reach a synchronous standby
namespace   creating and finding all of these
schema      migrations, from the numbered SQL files
connection  the driver, with time-outs and our errors; `url` reads libpq's parameters
room        whether sends fit a size limit; `space` measures, and wins space back
dump, load  backup and restore
"""
