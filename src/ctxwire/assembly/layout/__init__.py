"""Where each part of a prompt stands, and the frames around those that assembly writes."""
