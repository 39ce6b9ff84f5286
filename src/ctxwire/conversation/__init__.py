"""`Store` and `Conversation`, which join storage, compression and assembly."""
