"""Global sensitivity indices of an emulator."""
