"""Azure Resource Manager's templates, and its form of entities. No I/O.

manifests   a template's Service Bus resources as a manifest for `trunkline.topology`. Start here
resources   one resource's JSON to an entity, rule or key, and back
deployment  a template's resources: copies, conditions, nested resources and modules
scopes      evaluating JSON and expressions, with parameters and variables
parameters  the values that a user gives
functions   the functions that need only their arguments; `hashes` has two of them
syntax      the grammar of expressions, and JSON as templates have it
values      looking into values, and the limits on a template's work

Nothing is evaluated until a Service Bus resource needs it. So the rest of a template may use
functions that only Azure can answer, and parameters that nobody gave.
"""
