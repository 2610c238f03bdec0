"""The JSON API of the console and the operator's commands.

`routes` puts it together. Every request to the API passes
through `calls`, and reads its arguments with `fields`.

    Routes       For                                       Helped by
    sign_in      signing in and out                        logins
    overview     totals, lists and the map                 monitor, topology, entity_json
    entities     editing entities                          entity_json
    rules        editing rules, and trying one out         entity_json, composing
    forwarding   what sends to an entity, and loops
    applying     `trunkline apply` and `export`
    messages     search, purge, redrive, replay, export    message_forms, composing, large_export
    sending      sending, and telling of duplicates        composing
    locks        listing sessions, and breaking locks
    keys         the keys of the namespace and entities
    audit        reading the audit trail
    connections  listing and closing them; who holds a lock
    runners      what federation runners report

`expiring` is the bounded map in which logins, reports and receipts are kept.
"""
