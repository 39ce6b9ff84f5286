"""The names of a conversation's fields."""

SETTINGS = "settings"
PROFILE = "profile"
# It is true in a conversation that is kept out of memory.
KEPT_OUT = "kept_out"
TITLE = "title"
# This lists the labels, for showing them. Each also has a field of its own, for finding it.
LABELS = "labels"
# The version of the last question with a key whose answer was stopped. That may have left no message.
STOPPED = "stopped"

# Each of these begins the names of a section's fields, as in "state:goal".
STATE = "state:"
PREFERENCE = "preference:"
DOCUMENT = "document:"
ENTITY = "entity:"
MARK = "mark:"
LABEL = "label:"

# Prompts show these fields of the state, in this order. All others are the application's own.
SHOWN_STATE = [STATE + name for name in ("goal", "confirmed", "open", "todos", "references")]
