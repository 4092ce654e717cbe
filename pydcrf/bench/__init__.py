"""Speed, memory and agreement, measured beside pydensecrf."""
