"""What each page reads. None of them writes to a conversation."""
