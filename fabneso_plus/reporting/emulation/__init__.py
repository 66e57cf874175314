"""Reports on emulators, their predictions and their designs."""
