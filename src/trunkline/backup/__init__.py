"""A whole namespace as a stream: from stores or a file, into a file or new stores."""
