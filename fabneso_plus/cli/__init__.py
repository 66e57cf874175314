"""Text to typed requests; help; exit status."""
