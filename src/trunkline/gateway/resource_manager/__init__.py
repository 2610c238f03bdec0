"""Azure Resource Manager's API for this one namespace, on a port of its own.

routes       the table of paths, and who may ask. Start here
sign_in      what a tool asks before it has a token: the endpoints, and a token for its key
calls        one request: its body, its pages, its edits and the form of errors
ids          a path as a resource's id
inventory    what only Resource Manager knows: groups, the namespace's name and tags, deployments
view         each resource as JSON, from the catalogue or from a draft of it
groups       subscriptions, providers and resource groups
namespaces   the namespace and its network rules
entities     queues, topics, subscriptions and rules; `keys` has their authorization rules
deployments  deploying a template, validating it, and what-if; `evaluation` is their thread

`trunkline.templates` maps resources to entities. No node keeps anything between requests.
"""
