"""Files, YAML, tables, expressions and durations."""
