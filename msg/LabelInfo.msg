# The meaning of every id. 0 is background.

uint32 revision  # increases with each change to the taught objects
Label[] labels
