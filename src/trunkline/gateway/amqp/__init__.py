"""Service Bus over AMQP.

server           a connection; `peer` is what its links share, and `guard` its credentials
attaching        decides what serves a new link, after `attach_checks` has refused the unsupported:
  incoming_link  a client sends; `upload` streams a `large_transfer` into the payload store
  outgoing_link  a client receives; `download` streams a large body, `session_request` waits for a
                 session lock, and `dispositions` settles as `outcomes` reads them
  anonymous_link a client sends, and each message names its target
  dynamic_nodes  the link makes a temporary queue or topic
  subscribers    a client receives from a topic, as in JMS; `filters` reads its selector
  first_use      a missing queue or topic is made. `late_attach` answers these last three
  nodes          request and reply links, for `cbs` and `management`; `request_decoding` and
                 `arguments` read a request, and `replies` encodes the answer
  catalogue_items  what `management` does for a mirror's catalogue
  mirroring      the node `$mirror`, by which a runner pairs sides and carries their feeds
  migration      the operation of `management` that `trunkline migrate` uses
  transactions   the coordinator
roster           answers who is connected and who holds a lock, by `describing` and `holders`
errors           a BusError in AMQP's terms, and the outcome that answers a transfer
"""
