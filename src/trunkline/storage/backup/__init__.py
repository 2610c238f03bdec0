"""A whole namespace as a stream: from stores or a file, into a file or new stores.

parts        what the stream is made of
reading      from stores: `contents` drops what is damaged, `held_bodies` keeps large bodies
trail        from the audit trail
archive      to and from a file, in checksummed `blocks`
restoring    into new stores
"""
