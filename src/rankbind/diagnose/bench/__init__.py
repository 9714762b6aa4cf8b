"""`rankbind bench`: measure what binding gains."""
