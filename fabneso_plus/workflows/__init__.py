"""The study that a task sees, and each family's wiring of a config to a method."""
