"""How long the inspector takes to open a long conversation, beside a short one."""
